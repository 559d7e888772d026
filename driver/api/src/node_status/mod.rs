//! The `AcceleratorNode`, in which each node's agent reports its devices, and the other things
//! that an agent and its readers agree on: labels, a taint and the telemetry endpoint.
//!
//! The agent writes these types, and the controller and the commands read them. A reader may be
//! older or newer than the agent, so every field has a default, an unknown field is skipped, and
//! an unknown value of an enum is read as [`Open::Other`] or as the enum's `Unknown`.

mod device;
mod family;
mod node;
mod open;
mod repair;
mod report;
mod telemetry;

pub use device::{
    Activity, DeviceHealth, DeviceStatus, HealthState, HealthStatus, Holder, ServedBy, UsefulWhen,
};
pub use family::{FamilyState, FamilyStatus};
pub use node::{
    AcceleratorNode, Mode, Nic, NoSpec, NodeProblem, NodeStatus, Summary, UnmatchedRule,
};
pub use open::Open;
pub use repair::{
    CORDON_ANNOTATION, Cordon, REBOOT_CONDITION, RECOVERED_EVENT, REPLACEMENT_CONDITION,
    RESET_ANNOTATION, Repair, ResetAnswer, ResetRequest, ResetState, UNHEALTHY_EVENT,
};
pub use report::NodeReport;
pub use telemetry::{DeviceTelemetry, ShareTelemetry, TOKEN_HEADER, TOKEN_SECRET, Telemetry};

/// The kind of the resource.
pub const KIND: &str = "AcceleratorNode";
/// The node label with which an admin chooses the node's [`Mode`].
pub const MODE_LABEL: &str = "polydra.dev/mode";
/// How the problem begins that an agent reports when it cannot follow the mode `dra`. A problem has
/// only a message, so `polydra migrate` recognizes this one by these words.
pub const CANNOT_MOVE_TO_DRA: &str = "the node cannot move to DRA";
/// The prefix of the node label with which an admin hands a family from its vendor's plugin to our
/// agent. The family's name follows it, and any value but `false` means yes.
pub const TAKEOVER_LABEL: &str = "polydra.dev/takeover.";
/// The taint that keeps new pods off a node while its devices change API. The agent removes it only
/// if it has no value, so a command can hold it by giving it one.
pub const MIGRATING_TAINT: &str = "polydra.dev/migrating";

#[cfg(test)]
mod tests;
