//! Puts together what the AcceleratorNode says.

use std::collections::BTreeMap;

use polydra_api::node_status::{
    DeviceStatus, HealthState, NodeProblem, NodeStatus, ServedBy, Summary,
};
use polydra_model::{Device, Problem, Value};

use crate::checks::Checks;
use crate::sources::Sources;

pub fn of(sources: &Sources, checks: &Checks) -> NodeStatus {
    let devices = devices(sources);
    let of_node = sources.config.borrow().problem.clone().into_iter().chain(checks.failures());
    let of_node =
        of_node.map(|message| NodeProblem { family: None, problem: Problem::of_family(message) });
    let of_families = sources
        .inventory
        .borrow()
        .problems()
        .into_iter()
        .map(|(family, problem)| NodeProblem { family: Some(family), problem });
    let problems: Vec<_> = of_node.chain(of_families).collect();
    NodeStatus {
        agent_version: env!("CARGO_PKG_VERSION"),
        kernel_version: sources.node.borrow().kernel_version.clone(),
        mode: polydra_api::node_status::Mode::Dra, migrating: false, families: vec![], summary: summary(&devices, problems.len()),
        devices,
        problems,
    }
}

fn devices(sources: &Sources) -> Vec<DeviceStatus> {
    // A copy, since other threads write it and `offers` reads it again.
    let holders = sources.holders.borrow().clone();
    let inventory = sources.inventory.borrow();
    let status = |(name, (family, known)): (String, (&'static str, Option<&Device>))| {
        let is_served =
            inventory.devices().any(|device| device.name == name && sources.offers(device));
        let bare = DeviceStatus {
            family,
            health: inventory.health(&name),
            served_by: if is_served { ServedBy::Dra } else { ServedBy::None },
            holders: holders.get(&name).cloned().unwrap_or_default(),
            name,
            ..DeviceStatus::default()
        };
        let Some(device) = known else { return bare };
        DeviceStatus {
            product: device.product.clone(),
            firmware_version: device.firmware.clone(),
            driver_version: device.driver_version.clone(),
            attributes: device.attributes(),
            excluded: sources.config.borrow().excludes(device),
            ..bare
        }
    };
    inventory.installed(holders.keys()).into_iter().map(status).collect()
}

fn summary(devices: &[DeviceStatus], problems: usize) -> Summary {
    let mut models = BTreeMap::<_, usize>::new();
    for device in devices {
        let model =
            device.attributes.get("model").map(Value::to_string).filter(|model| !model.is_empty());
        *models.entry(model.unwrap_or_else(|| device.family.into())).or_default() += 1;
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
