//! What `claim --into` and `convert` know about a user's objects: where their pods are, what those
//! ask for, and what else depends on that.

mod containers;
mod gate;
pub mod nodes;
mod objects;
mod operators;
mod peers;
mod pods;

pub use containers::{ContainerIndex, SECTIONS, count, resources, use_claim};
pub use gate::{gate, is_queued, lists_images, refuse_choices};
pub use objects::{edit_objects, is_inert};
pub use operators::{Devices, keep_informed};
pub use pods::Pod;
