//! Reads the cluster once, and plans for each chosen node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use super::node::NodePlan;
use super::workloads::DraResources;
use crate::migrate::api::Cluster;
use crate::migrate::args::{Args, Target};
use crate::migrate::decide::affinity;
use crate::migrate::goal::Goal;
use crate::migrate::observed::daemon_set::DaemonSets;
use crate::migrate::observed::status::Status;
use crate::migrate::observed::view::View;

/// How many nodes' pods are listed at the same time.
const READS_AT_ONCE: usize = 16;

pub struct ClusterPlan {
    /// The chosen nodes, by name.
    pub nodes: Vec<NodePlan>,
    /// The vendors' DaemonSets.
    pub daemon_sets: DaemonSets,
    /// The nodes on which an interrupted run still holds the taint.
    pub held: BTreeSet<String>,
}

impl ClusterPlan {
    pub async fn read(cluster: &Cluster, args: &Args, goal: &Goal) -> Result<Self> {
        let dra_resources = match goal.to {
            Target::Dra => {
                let classes = cluster.device_classes().await.context("cannot migrate to DRA")?;
                let release =
                    cluster.release().await.context("cannot read the cluster's version")?;
                DraResources::new(&classes, release)
            }
            Target::DevicePlugin | Target::Vendor => DraResources::default(),
        };
        let mut views = chosen_nodes(cluster, args, goal).await?;
        let daemon_sets = cluster.daemon_sets().await.context("cannot list the DaemonSets")?;
        let daemon_sets = of_vendors(daemon_sets, &views, goal);
        let held = views.iter().filter(|view| view.is_held()).map(|view| view.name().to_owned());
        let held = held.collect();
        views.sort_by(|left, right| left.name().cmp(right.name()));
        let plans = stream::iter(views).map(async |view| {
            let pods = cluster.pods(view.name()).await.context("cannot list the pods")?;
            let view = View { pods, daemon_sets: daemon_sets.clone(), ..view };
            anyhow::Ok(NodePlan::new(goal, &view, &dra_resources, !args.nodes.is_empty()))
        });
        let nodes = plans.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(Self { nodes, daemon_sets, held })
    }
}

/// Keeps the DaemonSets that an agent or a record names, that run a vendor's driver, or that an
/// earlier run has changed.
fn of_vendors(mut daemon_sets: DaemonSets, views: &[View], goal: &Goal) -> DaemonSets {
    let mut named = BTreeSet::new();
    for view in views {
        for family in &view.status.families {
            let record = view.record(&family.name).unwrap_or_default();
            named.extend(family.daemon_sets.iter().cloned().chain(record.daemon_sets));
        }
    }
    daemon_sets.retain(|key, set| {
        named.contains(key)
            || goal.stacks.values().any(|stack| set.is_driver(stack))
            || affinity::excluded_families(set).next().is_some()
    });
    daemon_sets
}

/// A view of each node to migrate, as yet without its pods and the DaemonSets.
async fn chosen_nodes(cluster: &Cluster, args: &Args, goal: &Goal) -> Result<Vec<View>> {
    let reports = match cluster.accelerator_nodes().await {
        Err(error) if error.is_not_found() => {
            bail!("the cluster has no AcceleratorNode resource; install Polydra's chart first")
        }
        other => other.context("cannot list the AcceleratorNodes")?,
    };
    let mut statuses: BTreeMap<_, _> =
        reports.into_iter().map(|report| (report.metadata.name, report.status)).collect();
    let nodes = cluster.nodes(args.selector.as_deref()).await.context("cannot list the nodes")?;
    for name in &args.nodes {
        let among = if args.selector.is_some() { " that the selector matches" } else { "" };
        let exists = nodes.iter().any(|node| node.metadata.name == *name);
        ensure!(exists, "there is no node {name}{among}");
    }
    let mut views = Vec::new();
    for node in nodes {
        let status = Status::new(statuses.remove(&node.metadata.name).flatten());
        let view = View { node, status, pods: Vec::new(), daemon_sets: DaemonSets::new() };
        let is_chosen = match args.nodes.as_slice() {
            [] => has_devices(goal, &view),
            names => names.contains(&view.node.metadata.name),
        };
        views.extend(is_chosen.then_some(view));
    }
    ensure!(!views.is_empty(), "no chosen node has devices to migrate");
    Ok(views)
}

/// A node that has a vendor's resources but no working agent counts too, so that it is reported and
/// not passed over.
fn has_devices(goal: &Goal, view: &View) -> bool {
    let stacks = || goal.stacks.iter().filter(|(family, _)| goal.covers(family));
    let is_of_a_vendor = |resource| stacks().any(|(_, stack)| stack.has_resource(resource));
    view.families(goal).next().is_some()
        || (view.status.unusable.is_some() && view.allocatable().any(is_of_a_vendor))
}
