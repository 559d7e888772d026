//! Every driver's devices, by the nodes that can use them, and what claims have taken of them.
//!
//! The inventory has the devices that the scheduler sees in ResourceSlices, and also those that our
//! agents report but do not publish, so that a report can say where a device went.

mod capacity;
mod device;
mod holdings;
mod node;
mod pools;
mod unpublished;

pub use capacity::most_available;
pub use device::{Absence, Device};
pub use holdings::{Holding, Holdings};
pub use node::{NodeState, allows};
pub use pools::Inventory;
pub use unpublished::pauses;
