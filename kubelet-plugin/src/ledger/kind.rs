//! The three kinds of record, told apart by the start of their UIDs.

use sha2::{Digest, Sha256};

pub const ANSWER: &str = "plugin-";
pub const POD: &str = "pod-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Claim,
    /// A set of devices that our device plugin gave out, and so a CDI spec. Allocate names no pod.
    Answer,
    /// What a pod was seen to have from any device plugin. It has no spec.
    Pod,
}

impl Kind {
    pub fn of(uid: &str) -> Self {
        if uid.starts_with(ANSWER) {
            Self::Answer
        } else if uid.starts_with(POD) {
            Self::Pod
        } else {
            Self::Claim
        }
    }

    pub fn pod_of(uid: &str) -> Option<&str> {
        uid.strip_prefix(POD)
    }
}

/// The kubelet stores CDI names that are made of this, so it can never change.
pub fn digest<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    let words = std::collections::BTreeSet::from_iter(words.into_iter().map(String::as_str));
    let hash = Sha256::digest(Vec::from_iter(words).join(","));
    hash.iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}
