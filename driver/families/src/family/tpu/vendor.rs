//! GKE's TPU plugin: how it is known, how it names devices, and the labels that go with it.

use polydra_model::{Host, Labels, Listing, VendorStack};

use super::chips::Chip;
use super::facts::Facts;
use super::shape::Shape;
use crate::common::labels::put;
use crate::common::listing;

pub const RESOURCE: &str = "google.com/tpu";

pub static STACK: VendorStack = VendorStack {
    resources: &[RESOURCE],
    sockets: &["tpu-*"],
    images: &["tpu-device-plugin", "dra-driver-google-tpu"],
    dra_drivers: &["tpu.google.com"],
    ..VendorStack::EMPTY
};

/// Lists a chip by its node's file name, or by its PCI slot if it has several nodes.
pub fn listing(host: &Host, chip: &Chip, all: &[Chip]) -> Option<Listing> {
    if chip.generation.functions > 1 {
        return listing::of(RESOURCE, chip.address.to_string().split_once('.')?.0);
    }
    listing::of(RESOURCE, chip.nodes(host, all).ok()?.first()?.rsplit('/').next()?)
}

/// GKE's labels for the slice. `gke-tpu-accelerator` is left out, because the plugin's DaemonSet
/// selects on it.
///
/// Discovery reads these labels too. So `stated` must hold only facts from sources that outrank
/// labels, or a label would keep itself alive.
pub fn labels(stated: &Facts) -> Labels {
    let mut labels = Labels::new();
    let shape = stated.topology.as_ref().and_then(|topology| topology.parse::<Shape>().ok());
    put(&mut labels, "cloud.google.com/gke-tpu-topology", shape);
    put(&mut labels, "cloud.google.com/gke-accelerator-count", stated.host_chips);
    put(&mut labels, "cloud.google.com/gke-tpu-ici-resiliency", stated.ici_resiliency);
    labels
}
