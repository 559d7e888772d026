//! Habana's device plugin: how it is known, what it gives containers, and the labels that go with
//! it.

use polydra_model::host::fact;
use polydra_model::pci::Function;
use polydra_model::{Admission, Device, Host, Labels, VendorStack};

use crate::common::admission::items;
use crate::common::labels::{common, is_allowed, put};

pub const RESOURCE: &str = "habana.ai/gaudi";

pub static STACK: VendorStack = VendorStack {
    resources: &[RESOURCE],
    sockets: &["gaudi_habanalabs.sock"],
    images: &["docker-k8s-device-plugin", "intel-gaudi-resource-driver"],
    dra_drivers: &["gaudi.intel.com"],
    ..VendorStack::EMPTY
};

/// Whether a container has the card whose nodes have this number. The plugin's IDs are serial
/// numbers, which only Habana's library can read, so its variables decide.
pub fn is_given_in(admission: &Admission, number: Option<u32>) -> Option<bool> {
    let paths = items(admission.env.get("HL_VISIBLE_DEVICES"));
    let numbers = || items(admission.env.get("HABANA_VISIBLE_DEVICES"));
    let named = paths.filter_map(|path| path.strip_prefix("/dev/accel/accel")).chain(numbers());
    let named: Vec<u32> = named.filter_map(|number| number.parse().ok()).collect();
    if number.is_some_and(|number| named.contains(&number)) {
        return Some(true);
    }
    // With `all`, Habana's runtime adds every card's nodes to those that the plugin gave.
    let is_accounted_for =
        admission.resource != RESOURCE || (number.is_some() && !named.is_empty());
    (numbers().any(|name| name == "all") && is_accounted_for).then_some(false)
}

/// The labels of Habana's feature discovery that describe the cards and their driver.
pub fn labels(host: &Host, functions: &[Function], devices: &[Device]) -> Labels {
    let mut labels = Labels::new();
    if devices.is_empty() {
        return labels;
    }
    let mut set = |key: &str, value: Option<String>| {
        let value = value.map(|value| value.replace(|c| !is_allowed(c), "_"));
        let trimmed = value.as_ref().map(|value| value.trim_matches(['-', '_', '.']));
        put(&mut labels, format!("habana.ai/{key}"), trimmed);
    };
    let hex = |name: &str| {
        let of = |function: &Function| fact(&function.dir.join(name));
        common(functions.iter().filter_map(of)).map(|text| text.trim_start_matches("0x").into())
    };
    let version = host.module_version("habanalabs");
    let (release, hash) = version.split_once('-').unwrap_or((&version, ""));
    let products = devices.iter().map(|device| &device.product).filter(|name| !name.is_empty());
    set("device.family", Some("gaudi".into()));
    set("device.count", Some(devices.len().to_string()));
    set("device.id", hex("device"));
    set("device.revision", hex("revision"));
    set("device.type", common(products).cloned());
    set("driver.version", Some(release.into()));
    set("driver.hash", Some(hash.into()));
    set("fw.version", common(devices.iter().filter_map(|device| firmware(&device.firmware))));
    set("product.name", fact(&host.path("/sys/class/dmi/id/product_name")));
    labels
}

/// Finds a version such as `hl-gaudi3-1.21.0-fw-59.2.1` in a longer text.
fn firmware(text: &str) -> Option<String> {
    let word = text.get(text.find("hl-gaudi")?..)?.split_whitespace().next()?;
    let parts: Vec<_> = word.split('-').take(5).collect();
    matches!(parts[..], [_, _, _, "fw", _]).then(|| parts.join("-"))
}
