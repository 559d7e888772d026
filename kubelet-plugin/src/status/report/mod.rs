//! What the agent tells people: its AcceleratorNode, its Node's labels, events and the device
//! status of claims. It writes only on change and, but for a claim that it has just prepared, only
//! as the leader. Devices are served even if none of these can be written.

mod claim_write;
mod claims;
mod events;
pub mod labels;
mod nics;
mod object;
mod resume;
pub mod status;

pub use claims::write_claim_statuses;
pub use events::write_events;
pub use object::keep_accelerator_node;

const RETRY: std::time::Duration = std::time::Duration::from_secs(15);
