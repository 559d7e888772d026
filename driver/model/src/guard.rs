//! What `polydra-hook` asks the agent before a container may have a claim's devices.
//!
//! The kubelet does not prepare a claim for a further pod while it still counts an earlier one,
//! even if the claim has been allocated other devices in between. The hook is the only code of ours
//! that runs before such a pod's container does.
//!
//! A connection carries one [`Question`] and one [`Verdict`], each as a line of JSON. A hook and an
//! agent of different releases may meet, so fields can only be added.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The hook's argument in a claim's CDI spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// The directory that has a socket for each of the node's agents.
    pub sockets: PathBuf,
    /// The claim's UID.
    pub claim: String,
    /// A digest of the devices that this spec gives.
    pub allocation: String,
    /// The UIDs of the pods for which those devices are known to be reserved. The hook admits these
    /// without asking.
    pub pods: Vec<String>,
}

/// Asks whether a pod may have the devices that a claim's CDI spec gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// The claim's UID.
    pub claim: String,
    /// The digest from the spec's [`Guard`].
    pub allocation: String,
    /// The pod's UID, or `None` if the runtime does not say.
    pub pod: Option<String>,
}

/// The agent's reply to a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// The container may start.
    Admitted,
    /// The devices are no longer the claim's. The text says why.
    Refused(String),
    /// The agent cannot tell now, and asking again may help. The text says why.
    Unknown(String),
}
