//! Intel's GPU plugin: how it is known, how it names devices, and the labels that go with it.

use polydra_model::host::numbered;
use polydra_model::pci::Function;
use polydra_model::{Admission, Device, Labels, Listing, VendorStack};

use crate::common::labels::{common, put};
use crate::common::{admission, listing};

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

/// Lists a card as its first replica, which is the only one unless the plugin shares it.
pub fn listing(function: &Function) -> Option<Listing> {
    let card = *numbered(&function.dir.join("drm"), "card").first()?;
    listing::of(&format!("gpu.intel.com/{}", function.driver.as_ref()?), format!("card{card}-0"))
}

/// The monitoring resources give every GPU's nodes, and take none.
pub fn is_given_in(given: &Admission, device: &Device) -> Option<bool> {
    if STACK.has_resource(&given.resource) && given.resource.ends_with("monitoring") {
        return Some(false);
    }
    admission::has_replica_of(given, device).then_some(true)
}

/// The labels of Intel's rules for Node Feature Discovery. The one that Intel's DaemonSets select
/// on is left out, so that they do not start.
pub fn labels(functions: &[Function]) -> Labels {
    let ids = |function: &Function| Some((function.class? >> 8, function.device_id?));
    let all: Vec<_> = functions.iter().filter_map(ids).collect();
    let mut labels = Labels::new();
    for ids @ (class, id) in &all {
        let key = format!("gpu.intel.com/device-id.{class:04x}-{id:04x}");
        put(&mut labels, format!("{key}.present"), Some(true));
        put(
            &mut labels,
            format!("{key}.count"),
            Some(all.iter().filter(|other| *other == ids).count()),
        );
    }
    let products: Vec<_> = all.iter().filter_map(|(_, id)| product(*id)).collect();
    let product = common(&products);
    put(&mut labels, "gpu.intel.com/device.count", product.map(|_| products.len()));
    put(&mut labels, "gpu.intel.com/product", product);
    put(&mut labels, "gpu.intel.com/family", common(all.iter().filter_map(|(_, id)| series(*id))));
    labels
}

fn product(device_id: u16) -> Option<&'static str> {
    Some(match device_id {
        0x0bda => "Max_1100",
        0x0bd5 => "Max_1550",
        0x56c0 => "Flex_170",
        0x56c1 => "Flex_140",
        _ => return None,
    })
}

fn series(device_id: u16) -> Option<&'static str> {
    Some(match device_id {
        0x0bd0 | 0x0bd5..=0x0bd7 | 0x0bd9..=0x0bdb => "Max_Series",
        0x56c0 | 0x56c1 => "Flex_Series",
        0x5690..=0x5697 | 0x56a0..=0x56a6 | 0x56b0..=0x56b3 | 0x56ba..=0x56bd => "A_Series",
        _ => return None,
    })
}
