//! GKE's TPU plugin: how it is known, and how it names devices.

use polydra_model::{Host, Listing, VendorStack};

use super::chips::Chip;
use crate::common::listing;

const RESOURCE: &str = "google.com/tpu";

pub static STACK: VendorStack = VendorStack {
    resources: &[RESOURCE],
    sockets: &["tpu-*"],
    images: &["tpu-device-plugin", "dra-driver-google-tpu"],
    dra_drivers: &["tpu.google.com"],
    ..VendorStack::EMPTY
};

/// A chip goes by its node's file name, or by its slot if it has several nodes.
pub fn listing(host: &Host, chip: &Chip, all: &[Chip]) -> Option<Listing> {
    if chip.generation.functions > 1 {
        return listing::of(RESOURCE, chip.address.to_string().split_once('.')?.0);
    }
    listing::of(RESOURCE, chip.nodes(host, all).ok()?.first()?.rsplit('/').next()?)
}
