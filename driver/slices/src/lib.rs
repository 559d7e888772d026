//! Publishes one node's devices as its pool of ResourceSlices.
//!
//! The agent says what it wants published in an [`Offer`]. The [`Publisher`] watches the node's own
//! slices. On any event, on any change of the offer, and on a timer, it lists what the API server
//! holds, plans the difference and writes only that.
//!
//! What an offer becomes depends on the cluster: a feature gate that is off drops a field, and the
//! schedulers of some releases crash on valid slices. The publisher finds that out on each pass.
//!
//! ```text
//! Offer, Features ─► render ─► cut ─► pool ─► plan ◄─ list ◄─ watch, timer
//!                                              └─► create, update, delete ─► read back ─► report
//! ```

#![deny(missing_docs)]

mod cut;
mod features;
mod offer;
mod plan;
mod pool;
mod probe;
mod publisher;
mod render;
mod sharing;

pub use offer::{Offer, slices};
pub use publisher::{PublishError, Publisher, Role};
pub use render::{CORDONED_TAINT, PARTITION_FAILED, PARTITION_READY, UNHEALTHY_TAINT};
pub use sharing::shares_that_matter;
