//! Finds the faults of the devices that a placed pod holds.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::ResourceExt;
use polydra_api::node_status::{
    DeviceStatus, HealthState, NodeReport, RECOVERED_EVENT, UNHEALTHY_EVENT,
};

use super::input::{Reader, Subject};
use super::report::{Cause, Report};
use crate::cluster::{Access, Collection, POLYDRA_API};

/// Adds a finding for each failed device. The node's report is current, but a tenant may not read
/// it, and then the pod's events have to do.
pub async fn explain(reader: &Reader<'_>, subject: &Subject, report: &mut Report) -> Result<()> {
    let Some(node) = subject.spec().and_then(|spec| spec.node_name.as_deref()) else {
        return Ok(());
    };
    if !subject.wants_devices() {
        return Ok(());
    }
    let reports = Collection::new(POLYDRA_API, "acceleratornodes");
    let faults = match reports.get::<NodeReport>(reader.client, node).await? {
        Access::Read(node) if !subject.has_ended() => {
            reported(subject, node.status.unwrap_or_default().devices)
        }
        _ => told(subject),
    };
    for (device, fault) in faults {
        report.add(Cause::DeviceFault, format!("its device {device} has failed: {fault}"));
    }
    for reason in ["EvictedForDeviceFault", "EvictionBlocked"] {
        report.notes.extend(subject.event_messages(reason).next().map(str::to_owned));
    }
    Ok(())
}

fn reported(subject: &Subject, devices: Vec<DeviceStatus>) -> BTreeMap<String, String> {
    let claims = subject.claims.iter().filter_map(|claim| claim.allocated());
    let claims = claims.map(|claim| claim.metadata.uid.clone());
    let uids = Vec::from_iter(claims.chain(subject.pod.as_ref().and_then(ResourceExt::uid)));
    let is_failed = |device: &DeviceStatus| {
        device.health.state == HealthState::Unhealthy
            && device
                .holders
                .iter()
                .any(|holder| !holder.admin_access && uids.contains(&holder.uid))
    };
    devices
        .into_iter()
        .filter(is_failed)
        .map(|device| (device.name, device.health.message))
        .collect()
}

/// Each of the agent's messages starts with the device's name.
fn told(subject: &Subject) -> BTreeMap<String, String> {
    let mut faults = BTreeMap::new();
    for event in &subject.events {
        let message = event.message.as_deref().unwrap_or_default();
        let Some((device, rest)) = message.split_once([':', ' ']) else { continue };
        match event.reason.as_deref() {
            Some(UNHEALTHY_EVENT) => drop(faults.insert(device.into(), rest.trim().into())),
            Some(RECOVERED_EVENT) => drop(faults.remove(device)),
            _ => {}
        }
    }
    faults
}
