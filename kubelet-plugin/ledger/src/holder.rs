//! Who can hold a device, and how that is stored in a record's UID.

use std::collections::BTreeSet;
use std::fmt;

use sha2::{Digest, Sha256};

const ALLOCATE_RESPONSE_PREFIX: &str = "plugin-";
const POD_PREFIX: &str = "pod-";

/// The holder that a record belongs to. Its `Display` form is the record's stored UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HolderId<'a> {
    /// A ResourceClaim that the kubelet has prepared through DRA.
    Claim {
        /// The claim's UID.
        uid: &'a str,
    },
    /// A set of devices that our device plugin gave out. The kubelet's `Allocate` call names no
    /// pod, so the response itself holds the devices and owns the CDI spec.
    AllocateResponse {
        /// The [`digest`] of the devices.
        digest: &'a str,
    },
    /// A pod that was seen to have devices from any device plugin. It has no CDI spec.
    Pod {
        /// The pod's UID.
        uid: &'a str,
    },
}

/// A [`HolderId`] without its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HolderKind {
    /// See [`HolderId::Claim`].
    Claim,
    /// See [`HolderId::AllocateResponse`].
    AllocateResponse,
    /// See [`HolderId::Pod`].
    Pod,
}

impl<'a> HolderId<'a> {
    /// Reads a record's stored UID. Kubernetes' UIDs are hexadecimal, so none has either prefix.
    pub fn parse(stored_uid: &'a str) -> Self {
        if let Some(digest) = stored_uid.strip_prefix(ALLOCATE_RESPONSE_PREFIX) {
            Self::AllocateResponse { digest }
        } else if let Some(uid) = stored_uid.strip_prefix(POD_PREFIX) {
            Self::Pod { uid }
        } else {
            Self::Claim { uid: stored_uid }
        }
    }

    /// Which kind of holder this is.
    pub fn kind(self) -> HolderKind {
        match self {
            Self::Claim { .. } => HolderKind::Claim,
            Self::AllocateResponse { .. } => HolderKind::AllocateResponse,
            Self::Pod { .. } => HolderKind::Pod,
        }
    }

    /// The pod's UID, or `None` if the holder is not a pod.
    pub fn pod_uid(self) -> Option<&'a str> {
        match self {
            Self::Pod { uid } => Some(uid),
            Self::Claim { .. } | Self::AllocateResponse { .. } => None,
        }
    }
}

impl fmt::Display for HolderId<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim { uid } => formatter.write_str(uid),
            Self::AllocateResponse { digest } => {
                write!(formatter, "{ALLOCATE_RESPONSE_PREFIX}{digest}")
            }
            Self::Pod { uid } => write!(formatter, "{POD_PREFIX}{uid}"),
        }
    }
}

impl HolderKind {
    /// The kind of the holder whose record has this stored UID.
    pub fn of(stored_uid: &str) -> Self {
        HolderId::parse(stored_uid).kind()
    }
}

/// Whether the text is safe as a UID. A UID becomes part of file names and CDI names, so it may
/// contain no character that has a meaning in either.
pub fn is_uid(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// A short name for a set of strings, whatever their order.
///
/// The kubelet stores CDI names that contain a digest, so this function can never change.
pub fn digest<'a>(members: impl IntoIterator<Item = &'a String>) -> String {
    let members = BTreeSet::from_iter(members.into_iter().map(String::as_str));
    let hash = Sha256::digest(Vec::from_iter(members).join(","));
    hash.iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_is_stored_as_it_always_will_be() {
        for (stored_uid, holder) in [
            ("1b-4e", HolderId::Claim { uid: "1b-4e" }),
            ("plugin-1eb7", HolderId::AllocateResponse { digest: "1eb7" }),
            ("pod-1b-4e", HolderId::Pod { uid: "1b-4e" }),
        ] {
            assert_eq!(HolderId::parse(stored_uid), holder);
            assert_eq!(holder.to_string(), stored_uid);
        }
    }
}
