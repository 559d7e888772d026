//! A JSON object whose first field, `checksum`, is the SHA-256 of the bytes after that field.
//!
//! A reader that knows nothing of checksums sees one more unknown field, and writes the object back
//! without it. So a file that has none is not damaged. This form must stay the same in every version.

use serde::Deserialize;
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its checksum does not match its content")]
pub struct Mismatch;

#[derive(Deserialize)]
struct AnyObject {
    checksum: Option<IgnoredAny>,
}

/// `object` is JSON with at least one field.
pub fn add(object: &[u8]) -> Vec<u8> {
    let fields = object.strip_prefix(b"{").unwrap_or(object);
    [start_before(fields).as_bytes(), fields].concat()
}

/// Returns whether the file has a checksum.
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
        assert_eq!(
            file,
            r#"{"checksum":"7359ed179b73607a508f58d80384e26f3fb1dff905ddcb13218a93363abce3a0","a":1}"#
        );
        assert_eq!(check(format!("{file}\n").as_bytes()), Ok(true));
        assert_eq!(check(file.replace(":1", ":2").as_bytes()), Err(Mismatch));
        assert_eq!(check(br#"{"a":1,"checksum":"0"}"#), Err(Mismatch));
        assert_eq!(check(br#"{"a":1}"#), Ok(false));
    }
}
