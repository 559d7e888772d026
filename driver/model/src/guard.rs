//! What `polydra-hook` asks the agent before a container may have a claim's devices.
//!
//! The kubelet does not prepare a claim for a further pod while it still counts an earlier one, even
//! if the claim has been allocated other devices in between. The hook is the only code of ours that
//! runs before such a pod's container does.
//!
//! A connection carries one [`Question`] and one [`Verdict`], each a line of JSON. A hook and an
//! agent of different releases may meet, so fields can only be added.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The hook's argument in a claim's CDI spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// Has a socket for each of the node's agents.
    pub sockets: PathBuf,
    /// The claim's UID.
    pub claim: String,
    /// A digest of the devices that this spec gives.
    pub allocation: String,
    /// The UIDs of the pods that are known to have been reserved those devices. They need not ask.
    pub pods: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub claim: String,
    pub allocation: String,
    /// `None` if the runtime does not say.
    pub pod: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Admitted,
    /// The devices are no longer the claim's.
    Refused(String),
    /// Asking again may help.
    Unknown(String),
}
