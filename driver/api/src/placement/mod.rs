//! How a pod asks for an AcceleratorClass, and what the controller answers.
//!
//! ```text
//! limits: {class.polydra.dev/CLASS: N}
//!   │ the chart's admission policy, or `polydra claim --into`
//!   ▼
//! a gated pod with a Request for each claim
//!   │ the controller, which chooses one kind of Hardware for the pod's job
//!   ▼
//! the pod's ResourceClaims, images and tolerations, and a Placement in place of the gate
//! ```

mod channel;
mod claim;
mod job;
mod outcome;
mod request;

pub use channel::{CHANNEL, CHANNEL_FABRIC, channel_in, channel_labels};
pub use claim::{Claim, REQUEST_NAME};
pub use job::{JOB, JOB_OWNERS, JobId, setting};
pub use outcome::{Hardware, PLACED, Placement};
pub use request::{InvalidRequest, Limits, MAX_COUNT, QUICK_COUNT, Request, Wiring};

/// A class's name follows this in a container's limits. It may end in `.gpu`, for operators that
/// count the resources whose names do.
pub const RESOURCE_PREFIX: &str = "class.polydra.dev/";
/// The scheduling gate of a pod that waits for its job's hardware. It is also the label of each
/// claim that the controller makes, with the pod's UID as its value.
pub const GATE: &str = "polydra.dev/placement";
/// What a pod calls a claim follows this in the annotation that holds the claim's [`Request`] as
/// JSON.
pub const REQUEST_PREFIX: &str = "request.polydra.dev/";
/// The template that a gated pod's claims name. It does not exist, so Kubernetes leaves the claims
/// for the controller to make. A pod cannot be given more claims once it has been created.
pub const MARKER_TEMPLATE: &str = "made-by-polydra-at-placement";
/// The image of a container that wants the controller to choose one for its devices.
pub const IMAGE_PLACEHOLDER: &str = "BY-ACCELERATOR";

/// The label or annotation that says how many of the job's pods run at once.
pub const JOB_SIZE: &str = "polydra.dev/job-size";
/// The label or annotation whose value `any` lets a job's pods be in different fabrics.
pub const JOB_FABRIC: &str = "polydra.dev/job-fabric";
/// The label or annotation that names the one implementation to use, which may be a canary.
pub const IMPLEMENTATION: &str = "polydra.dev/implementation";
/// The label or annotation that holds a [`Wiring`].
pub const WIRING: &str = "polydra.dev/wiring";

/// The reason of the event that says which hardware a pod's job got, and why.
pub const PLACED_REASON: &str = "Placed";
/// The reason of the event on a pod whose job waits for devices to become free.
pub const WAITING_REASON: &str = "WaitingForRoom";
/// The reason of the event on a pod that cannot be placed until someone changes something.
pub const REFUSED_REASON: &str = "CannotPlace";

/// The class that a resource name asks for, if it is such a name.
pub fn class_of_resource(resource: &str) -> Option<&str> {
    let name = resource.strip_prefix(RESOURCE_PREFIX)?;
    Some(name.strip_suffix(".gpu").unwrap_or(name))
}
