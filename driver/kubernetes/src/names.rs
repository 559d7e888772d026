//! Checks and makes the names of Kubernetes objects.

use sha2::{Digest, Sha256};

/// The text is no DNS label.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a name of up to 63 lower-case letters, digits and inner hyphens")]
pub struct NotALabel(String);

/// Accepts a DNS label, which is what classes, implementations and namespaces are named with.
pub fn label(text: &str) -> Result<String, NotALabel> {
    let is_label = (1..=63).contains(&text.len())
        && text.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-'))
        && text.trim_matches('-') == text;
    if is_label { Ok(text.into()) } else { Err(NotALabel(text.into())) }
}

/// Turns any text into a DNS label of at most `length` bytes.
pub fn to_label(text: &str, length: usize) -> String {
    let parts = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    let mut label = parts.join("-").to_ascii_lowercase();
    label.truncate(length);
    label.trim_end_matches('-').into()
}

/// The first `bytes` bytes of the text's SHA-256, in hexadecimal.
pub fn digest(text: &str, bytes: usize) -> String {
    Sha256::digest(text).iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_label_that_is_accepted() {
        for (text, length, expected) in [
            ("train", 63, "train"),
            ("My_Job.v2-", 63, "my-job-v2"),
            ("größe", 63, "gr-e"),
            ("abc-def", 4, "abc"),
        ] {
            assert_eq!(label(&to_label(text, length)).unwrap(), expected);
        }
        for text in ["", "-a", "a-", "A", "a.b", &"a".repeat(64)] {
            assert!(label(text).is_err(), "{text}");
        }
    }
}
