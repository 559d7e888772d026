//! Intel's GPU plugin: how it is known, and how it names devices.

use polydra_model::host::numbered;
use polydra_model::pci::Function;
use polydra_model::{Listing, VendorStack};

use crate::common::listing;

pub static STACK: VendorStack = VendorStack {
    resources: &[
        "gpu.intel.com/i915",
        "gpu.intel.com/xe",
        "gpu.intel.com/monitoring",
        "gpu.intel.com/i915_monitoring",
        "gpu.intel.com/xe_monitoring",
    ],
    sockets: &["gpu.intel.com-*"],
    images: &["intel-gpu-plugin", "intel-gpu-resource-driver"],
    dra_drivers: &["gpu.intel.com"],
    ..VendorStack::EMPTY
};

/// The first of the card's replicas, which is the only one unless it is shared.
pub fn listing(function: &Function) -> Option<Listing> {
    let card = *numbered(&function.dir.join("drm"), "card").first()?;
    listing::of(&format!("gpu.intel.com/{}", function.driver.as_ref()?), format!("card{card}-0"))
}
