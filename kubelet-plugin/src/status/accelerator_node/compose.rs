//! Builds the AcceleratorNode's status from what the agent knows, with no I/O.

use std::collections::BTreeMap;

use polydra_api::node_status::{
    DeviceStatus, FamilyState, HealthState, Nic, NodeProblem, NodeStatus, Summary, UnmatchedRule,
};
use polydra_config::NodeConfig;
use polydra_model::Problem;

use crate::state::checks::Checks;
use crate::state::inventory::Inventory;
use crate::state::kubelet_gate::KubeletGate;
use crate::state::serving::Serving;
use crate::state::sources::Sources;
use crate::status::devices::{self, is_held};
use crate::status::telemetry::Telemetry;

pub fn node_status(
    sources: &Sources,
    checks: &Checks,
    telemetry: &Telemetry,
    nics: Vec<Nic>,
) -> NodeStatus {
    let serving = sources.serving.borrow().clone();
    let devices = devices::statuses(sources, &serving, telemetry);
    let problems = problems(sources, checks, &serving);
    let config = sources.config.borrow().node.clone();
    let node = sources.node.borrow();
    NodeStatus {
        agent_version: env!("CARGO_PKG_VERSION").into(),
        os_image: node.os_image.clone(),
        kernel_version: node.kernel_version.clone(),
        container_runtime_version: node.runtime_version.clone(),
        mode: serving.mode().into(),
        migrating: serving.migrating,
        kubelet_prepares_extended_resources: Some(node.extended_resource_gate == KubeletGate::On),
        families: serving.families,
        summary: summary(&devices, problems.len()),
        useful_when: telemetry.useful_when,
        devices,
        nics,
        problems,
        config_document: config.document,
        unmatched_rules: unmatched_rules(&config, &sources.inventory.borrow()),
    }
}

/// Lists the problems of the whole node, then the conflicts with vendors' plugins, and then the
/// problems of families and devices. `kubectl get -o wide` shows only the first.
fn problems(sources: &Sources, checks: &Checks, serving: &Serving) -> Vec<NodeProblem> {
    let inventory = sources.inventory.borrow();
    let of_node = (sources.config.borrow().problem.clone().into_iter())
        .chain(checks.failures())
        .chain(serving.problems.clone())
        .map(|message| NodeProblem::new(None, Problem::of_family(message)));
    let of_vendor_plugins = (serving.families.iter())
        .filter(|family| matches!(family.state, FamilyState::Fenced | FamilyState::TakingOver))
        .map(|family| {
            let name = inventory.families().into_iter().find(|name| *name == family.name);
            NodeProblem::new(name, Problem::of_family(&family.message))
        });
    let of_families = (inventory.problems().into_iter())
        .map(|(family, problem)| NodeProblem::new(Some(family), problem));
    of_node.chain(of_vendor_plugins).chain(of_families).collect()
}

/// Returns no rule while a family is out of reach, because its devices might match any of them.
fn unmatched_rules(config: &NodeConfig, inventory: &Inventory) -> Vec<UnmatchedRule> {
    if inventory.is_in_doubt() {
        return Vec::new();
    }
    let installed = inventory.installed(std::iter::empty());
    let known = installed.values().filter_map(|entry| entry.device).chain(inventory.on_demand());
    let unread = installed.iter().filter(|(_, entry)| entry.device.is_none());
    let unread_names = unread.map(|(name, _)| name.as_str());
    config.unmatched_rules(&Vec::from_iter(known), &Vec::from_iter(unread_names))
}

fn summary(devices: &[DeviceStatus], problems: usize) -> Summary {
    let mut models = BTreeMap::<_, usize>::new();
    for device in devices {
        let model = Some(device.attributes.text("model")).filter(|model| !model.is_empty());
        *models.entry(model.unwrap_or(&device.family)).or_default() += 1;
    }
    let models = models.iter().map(|(model, count)| format!("{count} {model}"));
    let count = |condition: &dyn Fn(&DeviceStatus) -> bool| {
        devices.iter().filter(|device| condition(device)).count()
    };
    Summary {
        models: Vec::from_iter(models).join(", "),
        installed: devices.len(),
        free: count(&|device| device.is_allocatable() && !is_held(device)),
        held: count(&is_held),
        unhealthy: count(&|device| device.health.state == HealthState::Unhealthy),
        excluded: count(&|device| device.excluded),
        problems,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_device_is_free_only_if_it_is_offered_healthy_and_not_held() {
        let device = |served_by, state, holders| {
            json!({
                "family": "test",
                "attributes": {"model": "big"},
                "servedBy": served_by,
                "health": {"state": state},
                "holders": holders,
            })
        };
        let devices = json!([
            device("DRA", "Healthy", json!([{"adminAccess": true}])),
            device("DRA", "Healthy", json!([{"claim": "a"}])),
            device("DRA", "Unhealthy", json!([])),
            device("None", "Healthy", json!([])),
            {"family": "test", "excluded": true},
        ]);
        let devices: Vec<DeviceStatus> = serde_json::from_str(&devices.to_string()).unwrap();
        let models = "4 big, 1 test".into();
        assert_eq!(
            summary(&devices, 7),
            Summary {
                models,
                installed: 5,
                free: 1,
                held: 1,
                unhealthy: 1,
                excluded: 1,
                problems: 7
            }
        );
    }
}
