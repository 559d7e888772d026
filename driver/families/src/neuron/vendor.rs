//! AWS's device plugin: how it is known, and how it names devices.

use polydra_model::VendorStack;

pub const CHIPS: &str = "aws.amazon.com/neuron";
pub const CORES: &str = "aws.amazon.com/neuroncore";

pub static STACK: VendorStack = VendorStack {
    resources: &[CHIPS, CORES, "aws.amazon.com/neurondevice"],
    sockets: &["neuron-devplugin.sock", "neuroncore-devplugin.sock", "neurondevice-*"],
    images: &["neuron-device-plugin", "neuron-dra-driver"],
    dra_drivers: &["neuron.aws.com"],
    ..VendorStack::EMPTY
};
