//! What the agent tells people: its AcceleratorNode, its Node's labels, and events. Only the
//! leader writes, and only on change. Devices are served even if none of these can be written.

mod events;
pub mod labels;
mod object;
mod status;

pub use events::{Notice, Notices};
pub use object::keep_accelerator_node;

const RETRY: std::time::Duration = std::time::Duration::from_secs(15);
