//! Our driver's part of a ResourceClaim.

use polydra_kubernetes::objects::{AllocatedDevice, ResourceClaim};
use polydra_kubernetes::watch::Watched;
use polydra_model::DRIVER;

/// A claim as the watch delivers it: without the devices' facts, which are most of its size.
pub type WatchedClaim = Watched<ResourceClaim<WatchedData>>;

/// What the watch reads of a device's `data` in a claim's status. A short job's claim can be gone
/// before its record is written, and the node then no longer knows which limits it had.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct WatchedData {
    /// Another driver's field of this name may have any type.
    pub limits: serde_json::Value,
}

/// The devices of our driver that the claim has been allocated.
pub fn our_results<Data>(claim: &ResourceClaim<Data>) -> impl Iterator<Item = &AllocatedDevice> {
    claim.results().iter().filter(|result| result.driver == DRIVER)
}

/// The DeviceClass of the request or subrequest that a device was allocated for.
pub fn class_of<'a, Data>(
    claim: &'a ResourceClaim<Data>,
    result: &AllocatedDevice,
) -> Option<&'a str> {
    claim.spec.request_of(result).map(|request| request.device_class_name.as_str())
}
