//! Names made from text of any form.

use sha2::{Digest, Sha256};

/// The first 16 hex digits of the text's SHA-256.
pub fn short_hash(text: &str) -> String {
    Sha256::digest(text).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

pub fn is_label_value(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || "-_.".contains(c))
}

/// A value for the attribute `fabric`, which must also be valid as a label's value. An ID that
/// would not be is hashed.
pub fn fabric(kind: &str, id: &str) -> String {
    let plain = format!("{kind}-{id}");
    if is_label_value(&plain) { plain } else { format!("{kind}-{}", short_hash(id)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_id_gives_a_label_value_of_its_own() {
        assert_eq!(fabric("slice", "pool_1.a"), "slice-pool_1.a");
        assert_eq!(short_hash("abc"), "ba7816bf8f01cfea");
        let long = ["a", "b"].map(|last| fabric("slice", &("x".repeat(70) + last)));
        assert!(long[0] != long[1] && long.iter().all(|name| is_label_value(name)));
        assert!(is_label_value(&fabric("slice", "a:1, b/€")));
    }
}
