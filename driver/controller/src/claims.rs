//! Our driver's part of a ResourceClaim.

use polydra_kubernetes::objects::{AllocatedDevice, ResourceClaim};
use polydra_kubernetes::watch::Watched;
use polydra_model::DRIVER;

/// A claim as the watch delivers it: without the devices' facts, which are most of its size.
pub type WatchedClaim = Watched<ResourceClaim>;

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
