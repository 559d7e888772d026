//! What the scheduler knows of the cluster, as far as the user may read it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kube::ResourceExt;
use polydra_api::classes::{AcceleratorClass, Spec};
use polydra_slices::Release;
use serde_json::Value;

use super::extended::requested;
use super::fleet::Fleet;
use super::objects::{AcceleratorNode, DeviceClass, Node, OtherClaim, OtherPod, Slice, TaintRule};
use super::reader::{OURS, Reader};
use super::subject::Subject;
use crate::cluster;
use crate::wire::NodeMeta;

const RUNNING: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Default)]
pub struct Survey {
    /// `None` if the user may not read enough to say anything of devices.
    pub fleet: Option<Fleet>,
    pub classes: Option<Vec<DeviceClass>>,
    pub accelerator_classes: BTreeMap<String, Spec>,
    pub claims: Vec<OtherClaim>,
    /// Read only for a pod that asks for an extended resource.
    pub pods: Vec<OtherPod>,
    pub knows_nodes: bool,
    /// `None` only for a pod that asks for no device.
    pub release: Option<Release>,
    /// Each sentence that names a paused family, with the nodes that it is true of.
    pub pauses: BTreeMap<String, Vec<String>>,
    /// Whether all that could keep the pod from a device is known.
    pub is_whole: bool,
    pub notes: Vec<String>,
}

impl Survey {
    pub async fn read(reader: &Reader<'_>, subject: &Subject) -> Result<Self> {
        let is_extended = subject.spec().is_some_and(|spec| !requested(spec).is_empty());
        if subject.claims.is_empty() && !is_extended {
            return Ok(Self::default());
        }
        let pods = async {
            match is_extended {
                true => reader.list_widely("v1", "pods", RUNNING).await,
                false => Ok((Vec::new(), true)),
            }
        };
        let (slices, classes, nodes, claims, pods, reports, ours, rules, release) = tokio::try_join!(
            reader.list::<Slice>(&reader.dra, None, "resourceslices", ""),
            reader.list(&reader.dra, None, "deviceclasses", ""),
            reader.list("v1", None, "nodes", ""),
            reader.list_widely(&reader.dra, "resourceclaims", ""),
            pods,
            reader.list(OURS, None, "acceleratornodes", ""),
            reader.list::<Value>(OURS, None, "acceleratorclasses", ""),
            taint_rules(reader),
            release(reader),
        )?;
        // One that a newer release wrote should not hide the others.
        let ours = ours.into_iter().flatten().filter_map(|own| serde_json::from_value(own).ok());
        let knows_nodes = nodes.is_some();
        let mut survey = Self {
            fleet: None,
            accelerator_classes: ours.map(|c: AcceleratorClass| (c.name_any(), c.spec)).collect(),
            is_whole: knows_nodes && claims.1 && pods.1 && rules.is_some(),
            claims: claims.0,
            pods: pods.0,
            classes,
            knows_nodes,
            release: Some(release),
            pauses: BTreeMap::new(),
            notes: Vec::new(),
        };
        let reports: Vec<AcceleratorNode> = reports.unwrap_or_default();
        for report in &reports {
            for pause in report.pauses().into_values() {
                survey.pauses.entry(pause).or_default().push(report.metadata.name.clone());
            }
        }
        let is_enough = survey.classes.is_some() && (knows_nodes || !is_extended);
        let Some(slices) = slices.filter(|_| is_enough) else { return Ok(survey) };
        let mut fleet = Fleet::new(nodes.unwrap_or_else(|| named_by(&slices)), slices, release);
        for rule in rules.iter().flatten().filter(|rule| !fleet.apply(rule)) {
            let name = rule.name_any();
            survey.notes.push(format!("cannot evaluate the selectors of DeviceTaintRule {name}"));
            survey.is_whole = false;
        }
        reports.into_iter().for_each(|report| fleet.add_unpublished(report));
        Ok(Self { fleet: Some(fleet), ..survey })
    }
}

/// Stand-ins for nodes that the user may not read.
fn named_by(slices: &[Slice]) -> Vec<Node> {
    let names: BTreeSet<_> = slices.iter().map(|own| &own.spec.node_name).collect();
    let node = |name: &String| Node {
        metadata: NodeMeta { name: name.clone(), ..NodeMeta::default() },
        ..Node::default()
    };
    names.into_iter().filter(|name| !name.is_empty()).map(node).collect()
}

async fn taint_rules(reader: &Reader<'_>) -> Result<Option<Vec<TaintRule>>> {
    match cluster::taint_rule_version(reader.client)
        .await
        .context("cannot list devicetaintrules")?
    {
        Some(version) => reader.list(&version, None, "devicetaintrules", "").await,
        None => Ok(Some(Vec::new())),
    }
}

async fn release(reader: &Reader<'_>) -> Result<Release> {
    let version = reader.client.apiserver_version().await.context("cannot read /version")?;
    // A build that names no release is taken to be new, and so to follow the API's rules.
    Ok(Release::parse(&version.git_version).unwrap_or(Release::new(u32::MAX, 0)))
}
