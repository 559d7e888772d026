//! Habana's device plugin: how it is known, and how it names devices.

use polydra_model::VendorStack;

pub const RESOURCE: &str = "habana.ai/gaudi";

pub static STACK: VendorStack = VendorStack {
    resources: &[RESOURCE],
    sockets: &["gaudi_habanalabs.sock"],
    images: &["docker-k8s-device-plugin", "intel-gaudi-resource-driver"],
    dra_drivers: &["gaudi.intel.com"],
    ..VendorStack::EMPTY
};
