//! Publishes one node's devices as its pool of ResourceSlices.
//!
//! The controller watches the node's own slices. On any event, any change of devices, and on a
//! timer, it lists what the API server holds, plans the difference and writes only that.
//!
//! ```text
//! Offer, Features ─► render ─► cut ─► pool ─► plan ◄─ list ◄─ watch, timer
//!                                              └─► create, update, delete ─► read back ─► report
//! ```

mod api;
mod claim;
mod controller;
mod cut;
mod extended;
mod features;
mod mirror;
mod offer;
mod plan;
mod pool;
mod quantity;
mod release;
mod render;
mod terms;

pub use api::{ApiError, Pool, ResourceApi};
pub use claim::Claim;
pub use controller::{Controller, Role};
pub use extended::{ExtendedClass, resources_served_by_us, serving_classes};
pub use mirror::{Mirror, Outage, mirror, mirror_with_outage};
pub use offer::{Offer, slices};
pub use pool::Owner;
pub use quantity::whole_number;
pub use release::{Fault, Release};
pub use render::UNHEALTHY_TAINT;
