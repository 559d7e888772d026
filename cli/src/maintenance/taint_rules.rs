//! The DeviceTaintRules of a cordon, on a cluster that has them.
//!
//! The agent taints or withdraws a cordoned device by itself. A rule also holds while the node runs
//! an agent that knows no cordons, and shows the cordon to tools that know only Kubernetes' API.

use anyhow::{Context, Result};
use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, PostParams};
use kube::core::GroupVersion;
use polydra_kubernetes::names::digest;
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::DRIVER;
use polydra_slices::CORDONED_TAINT;
use serde_json::json;

use super::target::Target;

/// The label of a cordon's rules. Its value is a digest of the node and the device.
const LABEL: &str = "polydra.dev/cordon";

/// Adds a rule for each entry that the slices have for the device, since a rule selects one name.
pub async fn add(target: &Target) -> Result<()> {
    let Some((rules, resource)) = rules(target).await? else { return Ok(()) };
    for entry in target.slice_entries().await? {
        let name = format!("polydra-cordon-{}", key(target, &entry.name));
        let selector = json!({"driver": DRIVER, "pool": target.node.name, "device": entry.name});
        let taint = json!({"key": CORDONED_TAINT, "effect": "NoSchedule"});
        let spec = json!({"spec": {"deviceSelector": selector, "taint": taint}});
        let mut rule = DynamicObject::new(&name, &resource).data(spec);
        rule.metadata.labels = Some([(LABEL.into(), key(target, &target.device))].into());
        rule.metadata.owner_references = target.node.reference().map(|owner| vec![owner]);
        match rules.create(&PostParams::default(), &rule).await.map_err(ApiError::from) {
            Err(error) if !error.is_conflict() => {
                return Err(error).context("cannot create a DeviceTaintRule");
            }
            Ok(_) | Err(_) => {}
        }
    }
    Ok(())
}

/// Removes the rules of the cordon of this device or partition.
pub async fn remove(target: &Target, device: &str) -> Result<()> {
    let Some((rules, _)) = rules(target).await? else { return Ok(()) };
    let selected = ListParams::default().labels(&format!("{LABEL}={}", key(target, device)));
    let deleted = rules.delete_collection(&DeleteParams::default(), &selected).await;
    deleted.map(drop).map_err(ApiError::from).context("cannot delete its DeviceTaintRules")
}

fn key(target: &Target, device: &str) -> String {
    digest(&format!("{}/{device}", target.node.name), 16)
}

async fn rules(target: &Target) -> Result<Option<(Api<DynamicObject>, ApiResource)>> {
    let Some(version) = ResourceApi::taint_rule_version(&target.client).await? else {
        return Ok(None);
    };
    let resource =
        ApiResource::from_gvk(&version.parse::<GroupVersion>()?.with_kind("DeviceTaintRule"));
    Ok(Some((Api::all_with(target.client.clone(), &resource), resource)))
}
