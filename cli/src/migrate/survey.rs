//! Reads the cluster once, and plans for each chosen node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;

use super::api::Cluster;
use super::args::{Args, Goal, Target};
use super::daemon_set;
use super::plan::NodePlan;
use super::status::Status;
use super::view::{self, DaemonSets, View};
use super::workloads::Bridge;

const READS_AT_ONCE: usize = 16;

pub struct Survey {
    pub nodes: Vec<NodePlan>,
    /// The vendors'.
    pub daemon_sets: DaemonSets,
    /// The nodes that an interrupted run left tainted.
    pub held: BTreeSet<String>,
}

pub async fn survey(cluster: &Cluster, args: &Args, goal: &Goal) -> Result<Survey> {
    let bridge = match goal.to {
        Target::Dra => {
            let classes = cluster.device_classes().await.context("cannot migrate to DRA")?;
            Bridge::new(
                &classes,
                cluster.release().await.context("cannot read the cluster's version")?,
            )
        }
        _ => Bridge::default(),
    };
    let mut views = chosen(cluster, args, goal).await?;
    let mut daemon_sets = cluster.daemon_sets().await.context("cannot list the DaemonSets")?;
    let mut named = BTreeSet::new();
    for view in &views {
        for family in &view.status.families {
            let record = view::record(&view.node, &family.name).unwrap_or_default();
            named.extend(family.daemon_sets.iter().cloned().chain(record.daemon_sets));
        }
    }
    daemon_sets.retain(|key, set| {
        named.contains(key)
            || goal.stacks.values().any(|stack| daemon_set::is_driver(set, stack))
            || set.annotations().keys().any(|key| key.starts_with(view::ANNOTATION))
    });
    let held = views.iter().filter(|view| view.is_held()).map(|v| v.node.name_any()).collect();
    views.sort_by_key(|view| view.node.name_any());
    let plans = stream::iter(views).map(async |view| {
        let pods = cluster.pods(&view.node.name_any()).await.context("cannot list the pods")?;
        let view = View { pods, daemon_sets: daemon_sets.clone(), ..view };
        anyhow::Ok(NodePlan::new(goal, &view, &bridge, !args.nodes.is_empty()))
    });
    let nodes = plans.buffered(READS_AT_ONCE).try_collect().await?;
    Ok(Survey { nodes, daemon_sets, held })
}

/// As yet without pods and DaemonSets.
async fn chosen(cluster: &Cluster, args: &Args, goal: &Goal) -> Result<Vec<View>> {
    let reports = match cluster.reports().await {
        Err(error) if error.is_not_found() => {
            bail!("the cluster has no AcceleratorNode resource; install Polydra's chart first")
        }
        other => other.context("cannot list the AcceleratorNodes")?,
    };
    let statuses = reports.into_iter().map(|r| (r.name_any(), Status::read(r.data.get("status"))));
    let mut statuses: BTreeMap<_, _> = statuses.collect();
    let nodes = cluster.nodes(args.selector.as_deref()).await.context("cannot list the nodes")?;
    for name in &args.nodes {
        let among = if args.selector.is_some() { " that the selector matches" } else { "" };
        ensure!(
            nodes.iter().any(|node| node.name_any() == *name),
            "there is no node {name}{among}"
        );
    }
    let mut views = Vec::new();
    for node in nodes {
        let status = statuses.remove(&node.name_any()).unwrap_or_else(|| Status::read(None));
        let view = View { node, status, pods: Vec::new(), daemon_sets: DaemonSets::new() };
        let is_chosen = match args.nodes.as_slice() {
            [] => has_devices(goal, &view),
            names => names.contains(&view.node.name_any()),
        };
        views.extend(is_chosen.then_some(view));
    }
    ensure!(!views.is_empty(), "no chosen node has devices to migrate");
    Ok(views)
}

/// A node that has them but no working agent is to be reported, not passed over.
fn has_devices(goal: &Goal, view: &View) -> bool {
    let stacks = || goal.stacks.iter().filter(|(family, _)| goal.covers(family));
    let is_vendors = |resource| stacks().any(|(_, stack)| stack.has_resource(resource));
    view.families(goal).next().is_some()
        || (view.status.unusable.is_some() && view.allocatable().any(is_vendors))
}
