//! Which nodes of a fabric run our daemon, and the index of each.
//!
//! Each such node says so in two labels of its own Node, so the agents agree without a controller,
//! and each reads only the Nodes of its fabric. A node writes its index and then lists its peers.
//! Of two that write the same index, at least one therefore sees the other, and chooses again.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use polydra_kubernetes::watch::cache_by_name;
use polydra_kubernetes::{ApiError, WatchCache, list};
use polydra_model::service::Peers;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::error::ChannelError;
use crate::state::node::{NodeFacts, PEER_FABRIC_LABEL, PEER_INDEX_LABEL};

/// All the nodes of a job choose at once, so several rounds are usual.
const ROUNDS: usize = 30;
/// Two nodes that want the same index pause for a random time up to this, so that one goes first.
const LONGEST_PAUSE_MS: u64 = 200;
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

/// A node that has chosen an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub index: usize,
    pub address: Option<IpAddr>,
}

impl Peer {
    /// `None` unless the node has an index in this fabric.
    pub fn of(node: &NodeFacts, fabric: &str) -> Option<Self> {
        node.labels.get(PEER_FABRIC_LABEL).filter(|labelled| *labelled == fabric)?;
        let (name, index) = (node.owner.name.clone(), node.labels.get(PEER_INDEX_LABEL)?);
        Some(Self { name, index: index.parse().ok()?, address: address_of(node) })
    }
}

/// A cache of the fabric's peers, and the endless future that feeds it.
pub fn watch(client: Client, fabric: &str) -> (WatchCache<Peer>, impl Future<Output = ()> + use<>) {
    let (config, fabric) = (Config::default().labels(&selector(fabric)), fabric.to_owned());
    cache_by_name(Api::all(client), config, move |node: Node| Peer::of(&node.into(), &fabric))
}

/// Gives the node one of `count` indexes that no other node has, and returns it with all the peers.
/// `in_use` is the index of its daemon if that runs, which it keeps if it can.
pub async fn join(
    client: &Client,
    node: &str,
    fabric: &str,
    count: usize,
    in_use: Option<usize>,
) -> Result<(usize, Vec<Peer>), ChannelError> {
    let random = |below: u64| RandomState::new().hash_one(node) % below.max(1);
    for round in 0..ROUNDS {
        let peers = list_peers(client, fabric).await?;
        let is_free = |index: &usize| {
            *index < count && !peers.iter().any(|peer| peer.index == *index && peer.name != node)
        };
        let labelled = peers.iter().find(|peer| peer.name == node).map(|peer| peer.index);
        // A rival of a daemon that runs has come later, and gives way.
        let is_kept = |index: &usize| is_free(index) || (round == 0 && in_use == Some(*index));
        if let Some(index) = labelled.filter(is_kept) {
            return Ok((index, peers));
        }
        let free = Vec::from_iter((0..count).filter(is_free));
        let any = free.get(random(free.len() as u64) as usize).copied();
        let Some(index) = in_use.filter(is_free).or(any) else {
            if labelled.is_some() {
                leave(client, node).await?;
            }
            return Err(ChannelError::NoIndex { fabric: fabric.into(), count });
        };
        label(client, node, Some((fabric, index))).await?;
        if labelled.is_some() {
            sleep(Duration::from_millis(random(LONGEST_PAUSE_MS))).await;
        }
    }
    Err(ChannelError::IndexContested)
}

/// Gives up the node's index.
pub async fn leave(client: &Client, node: &str) -> Result<(), ApiError> {
    label(client, node, None).await
}

/// Brings the addresses up to date. `others` is `None` if they are not known. While two nodes have
/// one index, the one that had it first keeps it.
pub fn update(peers: &mut Peers, node: &NodeFacts, others: Option<&[Peer]>) {
    for (index, address) in peers.addresses.iter_mut().enumerate() {
        if index == peers.index {
            *address = address_of(node).or(*address);
        } else if let Some(others) = others {
            let rivals = others.iter().filter(|peer| peer.index == index);
            let rivals = rivals.filter(|peer| peer.name != node.owner.name);
            let addresses = Vec::from_iter(rivals.filter_map(|peer| peer.address));
            *address =
                address.filter(|known| addresses.contains(known)).or(addresses.into_iter().min());
        }
    }
}

fn address_of(node: &NodeFacts) -> Option<IpAddr> {
    node.ip.as_ref()?.parse().ok()
}

fn selector(fabric: &str) -> String {
    format!("{PEER_FABRIC_LABEL}={fabric}")
}

async fn list_peers(client: &Client, fabric: &str) -> Result<Vec<Peer>, ApiError> {
    let (nodes, params) = (Api::<Node>::all(client.clone()), ListParams::default());
    let nodes = timeout(REQUEST_DEADLINE, list::all(&nodes, params.labels(&selector(fabric))));
    let nodes = nodes.await??;
    Ok(nodes.into_iter().filter_map(|node| Peer::of(&node.into(), fabric)).collect())
}

async fn label(client: &Client, node: &str, place: Option<(&str, usize)>) -> Result<(), ApiError> {
    let (fabric, index) = place.map(|(fabric, index)| (fabric, index.to_string())).unzip();
    let labels = json!({PEER_FABRIC_LABEL: fabric, PEER_INDEX_LABEL: index});
    let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
    let (nodes, params) = (Api::<Node>::all(client.clone()), PatchParams::default());
    timeout(REQUEST_DEADLINE, nodes.patch_metadata(node, &params, &patch)).await??;
    Ok(())
}

#[cfg(test)]
mod tests;
