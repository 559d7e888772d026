//! A JSON object whose first field, `checksum`, is the SHA-256 of the bytes after that field.
//!
//! A reader that knows nothing of checksums sees one more unknown field, and writes the object back
//! without it. So a file that has no checksum is not damaged. This form must stay the same in every
//! release.

use serde::Deserialize;
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

/// The file has a checksum, and its content has changed since that was computed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its checksum does not match its content")]
pub struct Mismatch;

#[derive(Deserialize)]
struct AnyObject {
    checksum: Option<IgnoredAny>,
}

/// Adds the checksum to `object`, which must be JSON with at least one field.
pub fn add(object: &[u8]) -> Vec<u8> {
    let fields = object.strip_prefix(b"{").unwrap_or(object);
    [start_before(fields).as_bytes(), fields].concat()
}

/// Verifies the file's checksum, and returns whether it has one.
pub fn check(file: &[u8]) -> Result<bool, Mismatch> {
    let end_of_start = file.iter().position(|byte| *byte == b',').map_or(0, |comma| comma + 1);
    let (start, fields) = file.split_at(end_of_start);
    if start == start_before(fields.trim_ascii_end()).as_bytes() {
        return Ok(true);
    }
    match serde_json::from_slice(file) {
        Ok(AnyObject { checksum: Some(_) }) => Err(Mismatch),
        Ok(AnyObject { checksum: None }) | Err(_) => Ok(false),
    }
}

fn start_before(fields: &[u8]) -> String {
    let digest: String = Sha256::digest(fields).iter().map(|byte| format!("{byte:02x}")).collect();
    format!(r#"{{"checksum":"{digest}","#)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_is_fixed_and_a_file_without_a_checksum_is_not_damaged() {
        let file = String::from_utf8(add(br#"{"a":1}"#)).unwrap();
        let digest = "7359ed179b73607a508f58d80384e26f3fb1dff905ddcb13218a93363abce3a0";
        assert_eq!(file, format!(r#"{{"checksum":"{digest}","a":1}}"#));
        assert_eq!(check(format!("{file}\n").as_bytes()), Ok(true));
        assert_eq!(check(file.replace(":1", ":2").as_bytes()), Err(Mismatch));
        assert_eq!(check(br#"{"a":1,"checksum":"0"}"#), Err(Mismatch));
        assert_eq!(check(br#"{"a":1}"#), Ok(false));
    }
}
