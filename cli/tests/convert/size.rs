//! The limits on a file's size, which both commands have.

use crate::*;

fn both(path: &str) -> [Converted; 2] {
    let claim = ["claim", "training", "--offline", "--into", path];
    [Converted::attempt(&[path], ""), Converted::of(polydra(&claim, b""))]
}

#[test]
fn a_file_without_an_end_is_refused() {
    for result in both("/dev/zero") {
        assert_eq!(result.code, Some(1));
        result.assert_says("/dev/zero: ");
        result.assert_says("larger than 16 MiB");
    }
}

#[test]
fn thousands_of_documents_are_edited_and_more_than_the_limit_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let stream = |others| format!("{}{}", "kind: Secret\n---\n".repeat(others), one_gpu(""));
    std::fs::write(path, stream(9_999)).unwrap();
    for result in both(path) {
        assert!(result.text.contains("resourceClaims"), "{}", result.messages);
    }
    std::fs::write(path, stream(10_000)).unwrap();
    for result in both(path) {
        assert_eq!((&*result.text, result.code), ("", Some(1)));
        result.assert_says("more than 10000 documents");
    }
}

#[test]
fn an_enormous_document_is_refused() {
    let keys: String = (0..10_001).map(|key| format!("k{key}: v\n")).collect();
    assert_refused(&keys, 10_001, "more than 10000 keys");
    assert_refused(&format!("a: [{}]\n", "b,".repeat(500_000)), 1, "more than 500000 keys and");
}
