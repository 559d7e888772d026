//! Which API serves each device, and whether we serve its family at all.
//!
//! ```text
//! labels, rivals, holders ─► View ─► decide ─► serving.json ─► Serving ─┬─► slices
//!                                       └─► taint                       └─► device plugin
//! ```
//!
//! A device is offered only on its stored side, and only while that is the mode. So a change of
//! mode withdraws it, and it is offered again once its side has followed.

mod adopted;
mod census;
mod conductor;
mod decide;
mod disks;
mod gather;
mod mode;
mod node_edits;
mod old_manifests;
mod refusals;
pub mod release;
mod retakes;
pub mod rivals;
mod scout;
mod selects;
mod served;
mod store;
#[cfg(test)]
mod tests;
mod view;

use polydra_api::node_status::Mode;

pub use conductor::Conductor;
pub use node_edits::set_taint;
pub use store::File;

use crate::state::node::NodeFacts;
use crate::state::serving::{Role, Serving, Stored};

/// The state of a node that has stored none. `in_use` is the API on which it has holders already.
/// An autoscaler that expects an extended resource gets one, unless the label or the flag says DRA.
pub fn first_state(
    node: &NodeFacts,
    flag: Option<Mode>,
    no_dra: Option<&str>,
    in_use: Option<Mode>,
) -> Stored {
    let fresh = flag.or(node.autoscaler.map(|_| Mode::DevicePlugin));
    Stored::new(in_use.unwrap_or_else(|| mode::choose(&node.labels, flag, fresh, no_dra, None).0))
}
