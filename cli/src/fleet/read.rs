//! Lists the objects that describe a fleet, all at once, as far as the user may.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use kube::Client;
use polydra_api::node_status::{DeviceStatus, HealthState, Mode, NodeStatus, ServedBy};
use polydra_kubernetes::objects::{
    DeviceClass, Node, Pod, ResourceClaim, ResourceSlice, UNFINISHED_PODS,
};
use polydra_model::DRIVER;
use serde_json::Value;

use super::kinds::AcceleratorKinds;
use crate::cluster::{
    self, Access, Collection, Listed, POLYDRA_API, Reach, Reports, reports_by_node,
};

/// What to read.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The one node to read, or `None` for all.
    pub node: Option<&'a str>,
    /// A label selector for the nodes.
    pub selector: Option<&'a str>,
    /// The namespace to read where reading all of them is forbidden.
    pub home: &'a str,
    /// Whether to read DeviceClasses and waiting pods too.
    pub with_demand: bool,
}

pub struct Objects {
    /// The `apiVersion` of DRA, where it is served.
    pub dra_version: Option<&'static str>,
    pub nodes: Access<Vec<Node>>,
    pub reports: Access<Reports>,
    pub slices: Access<Vec<ResourceSlice>>,
    pub classes: Access<Vec<DeviceClass>>,
    pub claims: Listed<ResourceClaim>,
    /// The pods that wait for a node.
    pub waiting_pods: Listed<Pod>,
    /// The pods on nodes. They are read only if a device plugin has devices that no agent reports.
    pub bound_pods: Listed<Pod>,
    /// What our agents have written into claims' statuses, by pool and device. It is read only if
    /// nothing else describes the devices.
    pub described_by_claims: HashMap<(String, String), DeviceStatus>,
}

impl<'a> Query<'a> {
    /// Asks for the whole fleet, without its demand.
    pub fn new(home: &'a str) -> Self {
        Self { node: None, selector: None, home, with_demand: false }
    }

    /// A field selector that narrows a list to the one node, if there is one.
    fn on_node(&self, field: &str) -> Option<String> {
        self.node.map(|node| format!("{field}={node}"))
    }
}

impl Objects {
    pub async fn read(client: &Client, query: Query<'_>, kinds: &AcceleratorKinds) -> Result<Self> {
        let of_dra = async {
            let version = cluster::dra_version(client).await?;
            let slices = Collection::if_served(version, "resourceslices");
            let classes =
                Collection::if_served(version.filter(|_| query.with_demand), "deviceclasses");
            let lists = tokio::try_join!(
                slices.with_fields(query.on_node("spec.nodeName")).list(client),
                classes.list(client),
                Collection::if_served(version, "resourceclaims").list_widely(client, query.home),
            )?;
            Ok((version, lists))
        };
        let nodes = Collection::new("v1", "nodes").with_labels(query.selector);
        let reports = Collection::new(POLYDRA_API, "acceleratornodes");
        let (nodes, reports, waiting_pods, of_dra) = tokio::try_join!(
            nodes.with_fields(query.on_node("metadata.name")).list(client),
            reports.with_fields(query.on_node("metadata.name")).list(client),
            unfinished_pods(query.with_demand, "spec.nodeName=").list_widely(client, query.home),
            of_dra,
        )?;
        let (dra_version, (slices, classes, claims)) = of_dra;
        let mut objects = Self {
            dra_version,
            nodes,
            reports: reports.map(reports_by_node),
            slices: slices.map(|mut slices: Vec<ResourceSlice>| {
                slices.retain(|slice| !slice.is_template());
                slices
            }),
            classes,
            claims,
            waiting_pods,
            bound_pods: Listed { items: Vec::new(), reach: Reach::All },
            described_by_claims: HashMap::new(),
        };
        objects.check_nodes(query)?;

        let bound = query.on_node("spec.nodeName").unwrap_or_else(|| "spec.nodeName!=".into());
        let bound = unfinished_pods(objects.needs_bound_pods(kinds), &bound);
        objects.bound_pods = bound.list_widely(client, query.home).await?;
        if objects.reports.is_forbidden() && objects.slices.is_forbidden() {
            let claims = Collection::if_served(dra_version, "resourceclaims");
            objects.described_by_claims =
                descriptions(claims.list_widely(client, query.home).await?);
        }
        Ok(objects)
    }

    /// The status of each AcceleratorNode, after the name of its node.
    pub fn each_report(&self) -> impl Iterator<Item = (&str, &NodeStatus)> {
        self.reports.as_read().into_iter().flatten().map(|(node, report)| (node.as_str(), report))
    }

    pub fn report_of(&self, node: &str) -> Option<&NodeStatus> {
        self.reports.as_read()?.get(node)
    }

    /// Whether the user may read nothing that tells of a device.
    pub fn is_blind(&self) -> bool {
        let has_claims = self.dra_version.is_some() && self.claims.reach != Reach::Nothing;
        !self.has_inventory() && !has_claims && self.bound_pods.reach == Reach::Nothing
    }

    /// Whether anything tells of the devices that nobody holds.
    pub fn has_inventory(&self) -> bool {
        self.nodes.is_read() || self.reports.is_read() || self.slices.is_read()
    }

    /// The kinds that the user may not list, or may list only in `home`.
    pub fn forbidden(&self, home: &str) -> Vec<String> {
        let cluster_wide = [
            ("nodes", self.nodes.is_forbidden()),
            ("acceleratornodes", self.reports.is_forbidden()),
            ("resourceslices", self.slices.is_forbidden()),
            ("deviceclasses", self.classes.is_forbidden()),
        ];
        let pods = match self.bound_pods.reach {
            Reach::All => self.waiting_pods.reach,
            narrower => narrower,
        };
        let mut forbidden = Vec::new();
        for (plural, is_forbidden) in cluster_wide {
            forbidden.extend(is_forbidden.then(|| plural.into()));
        }
        for (plural, reach) in [("resourceclaims", self.claims.reach), ("pods", pods)] {
            match reach {
                Reach::All => {}
                Reach::Home => forbidden.push(format!("{plural} outside {home}")),
                Reach::Nothing => forbidden.push(plural.into()),
            }
        }
        forbidden
    }

    /// Fails if the query names a node that does not exist, or selects nodes that are hidden.
    fn check_nodes(&self, query: Query) -> Result<()> {
        let has_no_node = self.nodes.is_read() && self.nodes.items().is_empty();
        if let Some(node) = query.node.filter(|_| has_no_node && query.selector.is_none()) {
            bail!("the cluster has no node {node}; see kubectl get nodes");
        }
        ensure!(
            query.selector.is_none() || !self.nodes.is_forbidden(),
            "--selector picks nodes, which you may not list"
        );
        Ok(())
    }

    /// Whether only pods can say who holds some of the devices.
    fn needs_bound_pods(&self, kinds: &AcceleratorKinds) -> bool {
        if self.nodes.is_forbidden() {
            return !self.reports.is_read();
        }
        let mut nodes = self.nodes.items().iter();
        nodes.any(|node| !kinds.unreported(node, self.report_of(&node.metadata.name)).is_empty())
    }
}

/// Whether the node should have a slice, which it has only while it offers a device through DRA.
pub fn has_devices_to_publish(report: &NodeStatus) -> bool {
    let is_offered = |device: &DeviceStatus| {
        device.served_by == ServedBy::Dra
            && !device.excluded
            && device.cordon.is_none()
            && device.health.state != HealthState::Unhealthy
    };
    report.mode != Mode::DevicePlugin && report.devices.iter().any(is_offered)
}

/// The pods that match a field selector and have not ended. It is empty unless they are wanted.
fn unfinished_pods(is_wanted: bool, fields: &str) -> Collection {
    let pods = Collection::if_served(is_wanted.then_some("v1"), "pods");
    pods.with_fields(Some(format!("{fields},{UNFINISHED_PODS}")))
}

fn descriptions(claims: Listed<ResourceClaim<Value>>) -> HashMap<(String, String), DeviceStatus> {
    let statuses = claims.items.into_iter().flat_map(|claim| claim.status.devices);
    let ours = statuses.filter(|status| status.driver == DRIVER);
    let entries = ours.filter_map(|status| {
        let mut described: DeviceStatus = serde_json::from_value(status.data?).ok()?;
        described.attributes = described.attributes.typed();
        Some(((status.pool, status.device), described))
    });
    entries.collect()
}
