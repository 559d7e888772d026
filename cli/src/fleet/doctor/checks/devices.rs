//! Devices that have a fault or are cordoned. A fault fails the check only if a pod suffers it.

use std::collections::BTreeMap;

use polydra_api::node_status::{DeviceStatus, HealthState};
use polydra_model::Remedy;

use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};

pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut check = Check::new("devices");
    if !facts.objects.reports.is_read() {
        return Vec::new();
    }
    // A fleet with one fault gets one finding.
    let mut groups = BTreeMap::<_, (Status, Vec<_>)>::new();
    for (node, report) in facts.objects.each_report() {
        for device in &report.devices {
            let Some((status, message, fix)) = judge(device) else { continue };
            let (_, about) = groups.entry((message, fix)).or_insert((status, Vec::new()));
            about.push(format!("{node}/{}", device.name));
        }
    }
    for ((message, fix), (status, about)) in groups {
        check.add_for(about, status, message, fix);
    }
    check.or_ok("no device has a fault or is cordoned")
}

/// Returns the finding's status, message and fix.
fn judge(device: &DeviceStatus) -> Option<(Status, String, &'static str)> {
    if device.health.state != HealthState::Unhealthy {
        let cordon = device.cordon.as_ref()?.describe();
        return Some((Status::Info, cordon, "when the work is done, polydra uncordon NODE DEVICE"));
    }
    let fault = &device.health.message;
    if device.holders.iter().any(|holder| !holder.admin_access) {
        let fix = "polydra drain NODE DEVICE, or give its pods' class evictOnFault";
        return Some((Status::Failed, format!("a pod holds a failed device: {fault}"), fix));
    }
    let repair = device.repair.clone().unwrap_or_default();
    let fixes = [
        (Remedy::Reset, "polydra reset NODE DEVICE"),
        (Remedy::Reboot, "drain the node and reboot it"),
        (Remedy::Replacement, "replace the device"),
    ];
    Some(match fixes.into_iter().find(|(remedy, _)| remedy.as_str() == repair.needs) {
        Some((_, fix)) => {
            (Status::Warning, format!("needs a {}: {}", repair.needs, repair.message), fix)
        }
        None => (Status::Warning, format!("out of service: {fault}"), "see docs/health.md"),
    })
}
