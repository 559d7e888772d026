//! Publishes one node's devices as its pool of ResourceSlices.
//!
//! The controller watches the node's own slices. On any event, any change of devices, and on a
//! timer, it lists what the API server holds, plans the difference and writes only that.
//!
//! ```text
//! Offer, Features ─► render ─► cut ─► pool ─► plan ◄─ list ◄─ watch, timer
//!                                              └─► create, update, delete ─► read back ─► report
//! ```

mod controller;
mod cut;
mod features;
mod offer;
mod plan;
mod pool;
mod render;
mod terms;

pub use controller::{Controller, Role};
pub use offer::{Offer, slices};
pub use polydra_kubernetes::watch::{
    cache_by_uid as mirror, cache_by_uid_with_outage as mirror_with_outage,
};
pub use polydra_kubernetes::{
    ApiError, Claim, ExtendedClass, Fault, Outage, Owner, PublishedDevices as Pool, Release,
    ResourceApi, WatchCache as Mirror, resources_served_by_us, serving_classes,
};
pub use render::UNHEALTHY_TAINT;

/// Rounded up, as the scheduler does. `None` if it is negative, too large or no quantity.
pub fn whole_number(quantity: &str) -> Option<u64> {
    quantity.parse::<polydra_model::Quantity>().ok()?.to_u64()
}
