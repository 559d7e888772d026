//! Chooses which of the free device IDs a container should get.

mod shared;
mod whole;

use std::collections::BTreeSet;

use polydra_ledger::replicas;
use polydra_model::Device;
use polydra_proto::device_plugin::ContainerPreferredAllocationRequest;

use super::list;
use shared::Candidate;

/// Returns the best IDs of one resource's `devices`, or none if too few are free.
///
/// `in_use` names the devices and replicas to avoid although the kubelet offers them. `packs` says
/// whether a shared device is to be filled before the next, and `is_refused` whether the vendor's
/// runtime would reject a set of devices.
pub fn best_ids(
    devices: &[Device],
    request: &ContainerPreferredAllocationRequest,
    in_use: &BTreeSet<String>,
    packs: impl Fn(&Device) -> bool,
    is_refused: impl Fn(&[&Device]) -> bool,
) -> Vec<String> {
    let available = BTreeSet::from_iter(&request.available_device_ids);
    let mut candidates = Vec::new();
    for device in devices {
        let ids = replicas::ids(device);
        let mut candidate = Candidate { device, total: ids.len(), chosen: vec![], free: vec![] };
        for (id, replica) in ids {
            if request.must_include_device_ids.contains(&id) {
                candidate.chosen.push(id);
            } else if available.contains(&id) && !list::is_among(in_use, device, replica) {
                candidate.free.push(id);
            }
        }
        if !candidate.chosen.is_empty() || !candidate.free.is_empty() {
            candidates.push(candidate);
        }
    }
    let size = usize::try_from(request.allocation_size).unwrap_or(0);
    if let Some(first_shared) = candidates.iter().find(|candidate| candidate.total > 1) {
        let packs = packs(first_shared.device);
        return shared::best_ids(candidates, size, packs);
    }
    let is_required = |device: &Device| {
        (candidates.iter())
            .any(|candidate| candidate.device.name == device.name && !candidate.chosen.is_empty())
    };
    let devices: Vec<_> = candidates.iter().map(|candidate| candidate.device).collect();
    let best = whole::best_set(&devices, size, is_required, is_refused);
    best.into_iter().flat_map(replicas::ids).map(|(id, _)| id).collect()
}
