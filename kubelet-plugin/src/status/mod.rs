//! Tells people and other programs what the node has and what it is doing.
//!
//! ```text
//! inventory, holders, serving ─┬─► labels ─► the Node
//!                              ├─► devices ─┬─► accelerator_node ─► the AcceleratorNode
//!                              │      ▲     └─► metrics ─► http
//!                              └─► telemetry
//! repairs ───────────────► conditions ─► the Node's status
//! state::events ─────────► events ─► Events on the Node
//! state::claim_statuses ─► claims ─► each ResourceClaim's status.devices
//! ```
//!
//! An object is written only when it would change, and only by the leader. The one exception is
//! the status of a claim that this agent has just prepared. No other layer waits for this one, so
//! devices are served even if nothing here can be written.

mod accelerator_node;
mod claims;
mod conditions;
mod devices;
mod events;
pub mod http;
pub mod labels;
pub mod metrics;
mod retry;
mod supervisor_pod;
pub mod telemetry;

pub use accelerator_node::keep_accelerator_node;
pub use claims::write_claim_statuses;
pub use conditions::{keep_conditions, remove_conditions};
pub use events::write_events;
