//! The running node that a group's nodes will be like.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use polydra_api::node_status::{DeviceStatus, Mode};
use polydra_kubernetes::objects::newest_generation;
use polydra_model::DRIVER;
use serde_json::{Value, json};

use crate::cluster::{self, Access, Collection};
use crate::json::{self, text};

/// The label of a group's template, whose value is the group's name. No real node may have it.
pub const TEMPLATE_LABEL: &str = "polydra.dev/template";

pub struct Sample {
    name: String,
    pub mode: Mode,
    node: Value,
    /// The extended resources that a device plugin gives the node for its accelerators.
    pub resources: BTreeMap<String, String>,
    dra_version: &'static str,
    slices: Vec<Value>,
}

impl Sample {
    /// Refuses a node that shows fewer devices than a new one would have.
    pub async fn read(client: &Client, name: &str) -> Result<Self> {
        let node = match Collection::new("v1", "nodes").get::<Value>(client, name).await? {
            Access::Read(node) => node,
            Access::Forbidden => bail!("you may not read nodes"),
            Access::Missing => bail!("the cluster has no node {name}; see kubectl get nodes"),
        };
        let status = cluster::status_of(client, name).await?;
        let mode = status.mode.known().filter(|_| !status.migrating);
        let mode = mode.with_context(|| format!("node {name} is changing its mode"))?;
        let is_out = |device: &&DeviceStatus| !device.excluded && !device.is_allocatable();
        if let Some(device) = status.devices.iter().find(is_out) {
            bail!("{} of node {name} is out of service; choose another node", device.name);
        }
        ensure!(
            status.devices.iter().any(DeviceStatus::is_allocatable),
            "node {name} offers no device"
        );

        let names = status.families.iter().flat_map(|family| &family.resources);
        let amounts = names.filter_map(|resource| {
            let amount = node.pointer("/status/allocatable")?.get(resource)?.as_str()?;
            (amount != "0").then(|| (resource.clone(), amount.into()))
        });
        let (resources, dra_version) = (amounts.collect(), cluster::dra_version(client).await?);
        let fields = format!("spec.nodeName={name},spec.driver={DRIVER}");
        let slices = Collection::if_served(dra_version, "resourceslices").with_fields(Some(fields));
        let slices = slices.list(client).await?;
        ensure!(!slices.is_forbidden(), "you may not list resourceslices");
        let (slices, dra_version) = (slices.ok().unwrap_or_default(), dra_version.unwrap_or(""));
        Ok(Self { name: name.into(), mode, node, resources, dra_version, slices })
    }

    /// How much of a resource, such as `cpu`, the node has for pods.
    pub fn allocatable(&self, resource: &str) -> &str {
        text(&self.node, &format!("/status/allocatable/{resource}"))
    }

    /// Copies of the node's slices, for the template of the group with this name.
    pub fn template_slices(&self, group: &str) -> Result<Vec<Value>> {
        let node = &self.name;
        ensure!(
            self.mode == Mode::Dra,
            "node {node} is in device-plugin mode, so its group needs no slices; use --for"
        );
        let number = |slice: &Value, field: &str| {
            slice.pointer(&format!("/spec/pool/{field}")).and_then(Value::as_u64)
        };
        let generation = |slice: &&Value| number(slice, "generation").unwrap_or(0).cast_signed();
        let current = Vec::from_iter(newest_generation(self.slices.iter(), generation));
        let count = current.len() as u64;
        ensure!(
            current.first().is_some_and(|slice| number(slice, "resourceSliceCount") == Some(count)),
            "node {node} has not published all its slices; see polydra doctor"
        );
        let is_template = json!({"key": TEMPLATE_LABEL, "operator": "In", "values": [group]});
        let copy = |(index, slice): (usize, &Value)| {
            let mut copy = json!({
                "apiVersion": self.dra_version,
                "kind": "ResourceSlice",
                "metadata": {
                    "name": format!("template-{group}-{index}.{DRIVER}"),
                    "labels": {TEMPLATE_LABEL: group},
                },
                "spec": {
                    "driver": DRIVER,
                    "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [is_template]}]},
                    // No node's name has a slash, so no agent takes this pool for its own.
                    "pool": {
                        "name": format!("template/{group}"),
                        "generation": 1,
                        "resourceSliceCount": count,
                    },
                },
            });
            for field in ["devices", "sharedCounters"] {
                if let Some(value) = slice.pointer(&format!("/spec/{field}")) {
                    *json::field(&mut copy, &["spec", field])? = value.clone();
                }
            }
            Ok(copy)
        };
        current.into_iter().enumerate().map(copy).collect()
    }
}
