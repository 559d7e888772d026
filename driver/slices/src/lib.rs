//! Publishes one node's devices as its pool of ResourceSlices.
//!
//! The controller watches the node's own slices. On any event, any change of devices, and on a
//! timer, it lists what the API server holds, plans the difference and writes only that.
//!
//! ```text
//! Offer ─► render ─► plan ◄─ list ◄─ watch, timer
//!                     └─► create, update, delete ─► read back ─► report
//! ```

mod api;
mod controller;
mod mirror;
mod plan;
mod render;

pub use api::{ApiError, Claim, Pool, ResourceApi};
pub use controller::{Controller, Offer, Role};
pub use mirror::{Mirror, mirror};
pub use render::{Owner, UNHEALTHY_TAINT, slices};
