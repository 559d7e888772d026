//! Describes each of the node's devices, for both the AcceleratorNode and the metrics.

use polydra_api::node_status::{DeviceStatus, Holder, Mode, ServedBy};
use polydra_ledger::{HolderId, HolderKind};
use polydra_model::{Share, physical_name};

use super::telemetry::Telemetry;
use crate::state::inventory::Installed;
use crate::state::serving::{Role, Serving};
use crate::state::sources::Sources;

/// Returns the status of every device that the node has or should have, sorted by name.
pub fn statuses(sources: &Sources, serving: &Serving, telemetry: &Telemetry) -> Vec<DeviceStatus> {
    let holders = sources.holders_by_device();
    let inventory = sources.inventory.borrow();
    let status = |(name, Installed { family, device }): (String, Installed)| {
        let offered =
            inventory.devices().find(|device| device.name == name && sources.offers(device));
        let served_by = match (serving.role(family), serving.api_of(&name), offered) {
            (Some(Role::Off), ..) => ServedBy::Vendor,
            (Some(_), Mode::Dra, Some(_)) => ServedBy::Dra,
            (Some(_), Mode::DevicePlugin, Some(device)) if device.listing.is_some() => {
                ServedBy::DevicePlugin
            }
            _ => ServedBy::None,
        };
        let without_facts = DeviceStatus {
            family: family.into(),
            health: inventory.health(&name).into(),
            repair: sources.repairs.borrow().get(physical_name(&name)).cloned(),
            cordon: sources.node.borrow().cordons.of(&name).cloned(),
            served_by: served_by.into(),
            holders: for_display(holders.get(&name).cloned().unwrap_or_default()),
            activity: telemetry.activities.borrow().get(&name).copied().unwrap_or_default(),
            name,
            ..DeviceStatus::default()
        };
        let Some(device) = device else { return without_facts };
        DeviceStatus {
            product: device.product.clone(),
            firmware_version: device.firmware.clone(),
            driver_version: device.driver_version.clone(),
            attributes: device.attributes().into(),
            excluded: sources.config.borrow().excludes(device),
            ..without_facts
        }
    };
    inventory.installed(holders.keys()).into_iter().map(status).collect()
}

/// Whether a claim or a pod holds the device. A claim with admin access does not count.
pub fn is_held(device: &DeviceStatus) -> bool {
    device.holders.iter().any(|holder| !holder.admin_access)
}

/// Turns one device's holders in the ledger into those that people are shown.
///
/// An `Allocate` response stands in for its pod only until the pod is known. A pod is shown by its
/// Kubernetes UID, without the prefix that it has in the ledger.
fn for_display(mut holders: Vec<Holder>) -> Vec<Holder> {
    if holders.iter().any(|holder| HolderKind::of(&holder.uid) == HolderKind::Pod) {
        let is_response =
            |holder: &mut Holder| HolderKind::of(&holder.uid) == HolderKind::AllocateResponse;
        let responses = holders.extract_if(.., is_response).filter_map(|response| response.share);
        let granted = Vec::from_iter(responses);
        // Only the response knows which limits a pod's replica was given out with.
        for share in holders.iter_mut().filter_map(|holder| holder.share.as_mut()) {
            let is_same =
                |given: &&Share| (given.replica, given.total) == (share.replica, share.total);
            share.limits = granted.iter().find(is_same).map_or(share.limits, |given| given.limits);
        }
    }
    for holder in &mut holders {
        holder.uid = HolderId::parse(&holder.uid).pod_uid().unwrap_or(&holder.uid).to_owned();
    }
    holders
}

#[cfg(test)]
mod tests {
    use polydra_model::Limit;

    use super::*;

    #[test]
    fn a_device_plugins_pod_is_shown_with_the_limits_of_its_response() {
        let holder = |uid: &str, replica, memory| {
            let mut share = Share::of_replica(replica, 4);
            share.limits.memory = memory;
            Holder { uid: uid.into(), share: Some(share), ..Holder::default() }
        };
        let shown = for_display(vec![
            holder("plugin-1", 1, Limit::Enforced),
            holder("pod-new", 1, Limit::None),
            holder("pod-old", 2, Limit::None),
        ]);
        assert_eq!(shown, [holder("new", 1, Limit::Enforced), holder("old", 2, Limit::None)]);
    }
}
