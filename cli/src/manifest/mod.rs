//! What `claim --into` and `convert` know about a user's objects: where their pods are, what those
//! ask for, and what else depends on that.

mod containers;
mod gate;
pub mod leftovers;
pub mod nodes;
mod objects;
mod operators;
mod peers;
mod pods;

pub use containers::{ContainerIndex, SECTIONS, count, resources, use_claim};
pub use gate::{gate, has_other_request, is_queued, lists_images, refuse_choices};
pub use objects::edit_objects;
pub use operators::{Devices, keep_informed};
pub use pods::{KSERVE, Pod};
