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
pub use polydra_kubernetes::watch::{
    cache_by_uid as mirror, cache_by_uid_with_outage as mirror_with_outage,
};
pub use polydra_kubernetes::{
    ApiError, Claim, ExtendedClass, Fault, Outage, Owner, PublishedDevices as Pool, Release,
    ResourceApi, WatchCache as Mirror, resources_served_by_us, serving_classes,
};
pub use publisher::{PublishError, Publisher, Role};
pub use render::UNHEALTHY_TAINT;

/// Rounded up, as the scheduler does. `None` if it is negative, too large or no quantity.
pub fn whole_number(quantity: &str) -> Option<u64> {
    quantity.parse::<polydra_model::Quantity>().ok()?.to_u64()
}
