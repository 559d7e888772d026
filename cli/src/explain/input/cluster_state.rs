//! What the scheduler knows of the cluster, as far as the user may read it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kube::ResourceExt;
use polydra_api::classes::{AcceleratorClass, Spec};
use polydra_kubernetes::objects::{
    DeviceClass, DeviceTaintRule, Metadata, Node, Pod, ResourceClaim, ResourceSlice,
    UNFINISHED_PODS,
};
use polydra_kubernetes::{Release, ResourceApi};
use serde_json::Value;

use super::reader::Reader;
use super::subject::Subject;
use crate::cluster::{Collection, POLYDRA_API, Reach, reports_by_node};
use crate::explain::inventory::{Inventory, pauses};

/// It is empty for a pod that asks for no device.
#[derive(Default)]
pub struct ClusterState {
    /// `None` if the user may not read enough to say anything about devices.
    pub inventory: Option<Inventory>,
    /// `None` if the user may not list them.
    pub classes: Option<Vec<DeviceClass>>,
    pub accelerator_classes: BTreeMap<String, Spec>,
    pub claims: Vec<ResourceClaim>,
    /// The pods that have not ended. They are read only for a pod with an extended resource.
    pub pods: Vec<Pod>,
    /// Whether the user may list Nodes. If not, the inventory's nodes have only their names.
    pub knows_nodes: bool,
    /// The API server's release, which the scheduler is taken to share.
    pub release: Option<Release>,
    /// Each sentence that names a paused family, with the nodes that it is true of.
    pub pauses: BTreeMap<String, Vec<String>>,
    /// Whether everything that could keep the pod from a device is known.
    pub is_complete: bool,
    /// What the report should say about gaps in this state.
    pub notes: Vec<String>,
}

impl ClusterState {
    pub async fn read(reader: &Reader<'_>, subject: &Subject) -> Result<Self> {
        if !subject.wants_devices() {
            return Ok(Self::default());
        }
        let has_extended_resources = !subject.extended_resources.is_empty();
        let pods = Collection::if_served(has_extended_resources.then_some("v1"), "pods");
        let answers = tokio::try_join!(
            reader.list::<ResourceSlice>(reader.dra("resourceslices")),
            reader.list(reader.dra("deviceclasses")),
            reader.list(Collection::new("v1", "nodes")),
            reader.list_widely(reader.dra("resourceclaims")),
            reader.list_widely(pods.with_fields(Some(UNFINISHED_PODS.into()))),
            reader.list(Collection::new(POLYDRA_API, "acceleratornodes")),
            accelerator_classes(reader),
            taint_rules(reader),
            release(reader),
        )?;
        let (slices, classes, nodes, claims, pods, reports, our_classes, rules, release) = answers;
        let knows_nodes = nodes.is_some();
        let knows_holders = claims.reach == Reach::All && pods.reach == Reach::All;
        let mut state = Self {
            inventory: None,
            classes,
            accelerator_classes: our_classes,
            claims: claims.items,
            pods: pods.items,
            knows_nodes,
            release: Some(release),
            pauses: BTreeMap::new(),
            is_complete: knows_nodes && knows_holders && rules.is_some(),
            notes: Vec::new(),
        };
        let reports = reports_by_node(reports.unwrap_or_default());
        for (node, report) in &reports {
            for pause in pauses(report).into_values() {
                state.pauses.entry(pause).or_default().push(node.clone());
            }
        }
        let is_enough = state.classes.is_some() && (knows_nodes || !has_extended_resources);
        let Some(slices) = slices.filter(|_| is_enough) else { return Ok(state) };
        let nodes = nodes.unwrap_or_else(|| nodes_named_by(&slices));
        let mut inventory = Inventory::new(nodes, slices, release);
        for rule in rules.iter().flatten() {
            if let Err(error) = inventory.apply_taint_rule(rule) {
                state.notes.push(error.to_string());
                state.is_complete = false;
            }
        }
        for (node, report) in reports {
            inventory.add_report(&node, report);
        }
        Ok(Self { inventory: Some(inventory), ..state })
    }
}

/// Stand-ins for the Nodes, for a user who may not read those.
fn nodes_named_by(slices: &[ResourceSlice]) -> Vec<Node> {
    let names: BTreeSet<_> = slices.iter().map(|slice| &slice.spec.node_name).collect();
    let node = |name: &String| Node {
        metadata: Metadata { name: name.clone(), ..Metadata::default() },
        ..Node::default()
    };
    names.into_iter().filter(|name| !name.is_empty()).map(node).collect()
}

/// Each class is decoded alone, so that one from a newer release does not hide the others.
async fn accelerator_classes(reader: &Reader<'_>) -> Result<BTreeMap<String, Spec>> {
    let objects = reader.list::<Value>(Collection::new(POLYDRA_API, "acceleratorclasses")).await?;
    let classes =
        objects.into_iter().flatten().flat_map(serde_json::from_value::<AcceleratorClass>);
    Ok(classes.map(|class| (class.name_any(), class.spec)).collect())
}

async fn taint_rules(reader: &Reader<'_>) -> Result<Option<Vec<DeviceTaintRule>>> {
    let version = ResourceApi::taint_rule_version(reader.client).await;
    let version = version.context("cannot list devicetaintrules")?;
    reader.list(Collection::if_served(version, "devicetaintrules")).await
}

async fn release(reader: &Reader<'_>) -> Result<Release> {
    let version = reader.client.apiserver_version().await.context("cannot read /version")?;
    // A build that names no release is taken to be new, and so to follow the API's rules.
    Ok(Release::parse(&version.git_version).unwrap_or(Release::new(u32::MAX, 0)))
}
