//! The health of one family's devices.

use std::collections::BTreeMap;

use polydra_api::node_status::DeviceHealth;
use polydra_model::Device;

/// What the health monitor has concluded about one family. The maps are keyed by device name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FamilyHealth {
    /// The unhealthy devices, including those that have vanished.
    pub unhealthy: BTreeMap<String, DeviceHealth>,
    /// The whole devices that have vanished, as they were last seen.
    pub vanished: BTreeMap<String, Device>,
    /// For each whole device, the faults of which there is still evidence, as the description by
    /// the code. A fault that only waits out its recovery delay is not among them.
    pub persisting: BTreeMap<String, BTreeMap<String, String>>,
    /// Why the file of faults could not be read or written, if it could not.
    pub problem: Option<String>,
}
