//! Puts together what the AcceleratorNode says.

use std::collections::BTreeMap;

use polydra_api::node_status::{
    DeviceStatus, FamilyState, FamilyStatus, HealthState, Holder, Mode, Nic, NodeProblem,
    NodeStatus, ServedBy, Summary, UnmatchedRule,
};
use polydra_config::NodeConfig;
use polydra_model::Problem;

use crate::state::checks::Checks;
use crate::state::inventory::{Installed, Inventory};
use crate::state::serving::{Role, Serving};
use crate::state::sources::Sources;
use crate::status::telemetry::Telemetry;
use polydra_ledger::{HolderId, HolderKind};

pub fn of(sources: &Sources, checks: &Checks, telemetry: &Telemetry, nics: Vec<Nic>) -> NodeStatus {
    let serving = sources.serving.borrow().clone();
    let devices = devices(sources, &serving, telemetry);
    let of_node = sources
        .config
        .borrow()
        .problem
        .clone()
        .into_iter()
        .chain(checks.failures())
        .chain(serving.problems.clone());
    let of_node = of_node.map(|message| NodeProblem::new(None, Problem::of_family(message)));
    let of_families = sources
        .inventory
        .borrow()
        .problems()
        .into_iter()
        .map(|(family, problem)| NodeProblem::new(Some(family), problem));
    let is_stuck =
        |own: &&FamilyStatus| matches!(own.state, FamilyState::Fenced | FamilyState::TakingOver);
    let of_rivals = serving.families.iter().filter(is_stuck).map(|own| {
        NodeProblem::new(
            sources.inventory.borrow().families().into_iter().find(|name| *name == own.name),
            Problem::of_family(&own.message),
        )
    });
    let problems: Vec<_> = of_node.chain(of_rivals).chain(of_families).collect();
    let config = sources.config.borrow().node.clone();
    let inventory = sources.inventory.borrow().clone();
    let node = sources.node.borrow();
    NodeStatus {
        agent_version: env!("CARGO_PKG_VERSION").into(),
        os_image: node.os_image.clone(),
        kernel_version: node.kernel_version.clone(),
        container_runtime_version: node.runtime_version.clone(),
        mode: serving.mode().into(),
        migrating: serving.migrating,
        kubelet_prepares_extended_resources: Some(node.extended_resource_gate.obstacle().is_none()),
        families: serving.families,
        summary: summary(&devices, problems.len()),
        useful_when: telemetry.useful_when,
        devices,
        nics,
        problems,
        config_document: config.document,
        unmatched_rules: unmatched_rules(&config, &inventory),
    }
}

fn unmatched_rules(config: &NodeConfig, inventory: &Inventory) -> Vec<UnmatchedRule> {
    if inventory.is_in_doubt() {
        return Vec::new();
    }
    let installed = inventory.installed(std::iter::empty());
    let known =
        installed.values().filter_map(|installed| installed.device).chain(inventory.on_demand());
    let unread = installed.iter().filter(|(_, installed)| installed.device.is_none());
    let unread = unread.map(|(name, _)| name.as_str());
    config.unmatched_rules(&Vec::from_iter(known), &Vec::from_iter(unread))
}

pub fn devices(sources: &Sources, serving: &Serving, telemetry: &Telemetry) -> Vec<DeviceStatus> {
    let holders = sources.holders_by_device();
    let inventory = sources.inventory.borrow();
    let status = |(name, Installed { family, device: known }): (String, Installed)| {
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
        let bare = DeviceStatus {
            family: family.into(),
            health: inventory.health(&name).into(),
            served_by: served_by.into(),
            holders: shown(holders.get(&name).cloned().unwrap_or_default()),
            activity: telemetry.activities.borrow().get(&name).copied().unwrap_or_default(),
            name,
            ..DeviceStatus::default()
        };
        let Some(device) = known else { return bare };
        DeviceStatus {
            product: device.product.clone(),
            firmware_version: device.firmware.clone(),
            driver_version: device.driver_version.clone(),
            attributes: device.attributes().into(),
            excluded: sources.config.borrow().excludes(device),
            ..bare
        }
    };
    inventory.installed(holders.keys()).into_iter().map(status).collect()
}

/// An answer of the device plugin stands for its pod only until that is known.
fn shown(mut holders: Vec<Holder>) -> Vec<Holder> {
    if holders.iter().any(|holder| HolderKind::of(&holder.uid) == HolderKind::Pod) {
        holders.retain(|holder| HolderKind::of(&holder.uid) != HolderKind::AllocateResponse);
    }
    for holder in &mut holders {
        holder.uid = HolderId::parse(&holder.uid).pod_uid().unwrap_or(&holder.uid).to_owned();
    }
    holders
}

fn summary(devices: &[DeviceStatus], problems: usize) -> Summary {
    let mut models = BTreeMap::<_, usize>::new();
    for device in devices {
        let model =
            Some(device.attributes.text("model").to_owned()).filter(|model| !model.is_empty());
        *models.entry(model.unwrap_or_else(|| device.family.clone())).or_default() += 1;
    }
    let count = |holds: &dyn Fn(&DeviceStatus) -> bool| {
        devices.iter().filter(|device| holds(device)).count()
    };
    let is_held = |device: &DeviceStatus| device.holders.iter().any(|holder| !holder.admin_access);
    Summary {
        models: models
            .iter()
            .map(|(model, count)| format!("{count} {model}"))
            .collect::<Vec<_>>()
            .join(", "),
        installed: devices.len(),
        free: count(&|device| {
            device.served_by != ServedBy::None
                && device.health.state == HealthState::Healthy
                && !is_held(device)
        }),
        held: count(&is_held),
        unhealthy: count(&|device| device.health.state == HealthState::Unhealthy),
        excluded: count(&|device| device.excluded),
        problems,
    }
}
