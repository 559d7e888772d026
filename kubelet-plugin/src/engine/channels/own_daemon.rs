//! Has the supervisor run our daemon for as long as the ledger has a holder that needs it.
//!
//! The Node has its labels as a peer before the daemon's file is written, and until the daemon has
//! ended. So whatever a crash leaves, either the ledger or the labels show that there is work.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use kube::Client;
use polydra_families::Families;
use polydra_kubernetes::WatchCache;
use polydra_ledger::{Ledger, Record, lock_file};
use polydra_model::channels::{Daemon, SERVICE};
use polydra_model::service::{Peers, RunDir, Service};
use polydra_model::versioned::{self, FormatError, ReadError};
use polydra_model::{Host, HostError};
use tokio::time::{MissedTickBehavior, interval};

use super::error::ChannelError;
use super::peers::{self, Peer};
use crate::engine::partitions::{journal, locks_dir};
use crate::state::dra_api::DraApi;
use crate::state::node::PEER_FABRIC_LABEL;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;

type Result<T> = std::result::Result<T, ChannelError>;

const INTERVAL: Duration = Duration::from_secs(15);
const LOCK_DEADLINE: Duration = Duration::from_secs(10);
/// The supervisor's pod may have to start first. A prepare has 40 seconds in all.
const READY_DEADLINE: Duration = Duration::from_secs(25);
const END_DEADLINE: Duration = Duration::from_secs(8);

pub struct OwnDaemon {
    host: Host,
    families: Families,
    dra: DraApi,
    sources: Sources,
    ledger: Arc<Ledger>,
    file: versioned::File,
    /// Puts the changes of two agents in order.
    lock: PathBuf,
}

/// The watch of the peers in one fabric.
struct PeerWatch {
    fabric: String,
    cache: WatchCache<Peer>,
    follow: BoxFuture<'static, ()>,
}

impl OwnDaemon {
    pub fn new(
        host: Host,
        families: Families,
        dra: DraApi,
        sources: Sources,
        ledger: Arc<Ledger>,
        plugin_dir: &Path,
    ) -> Self {
        let file = Service::file(&journal(plugin_dir), SERVICE);
        let lock = locks_dir(plugin_dir).join(SERVICE);
        Self { host, families, dra, sources, ledger, file, lock }
    }

    /// Waits until the daemon serves this fabric. The ledger must have a holder that needs it.
    pub async fn await_ready(&self, fabric: &str) -> Result<()> {
        let released = || ChannelError::NotReady("the claim has been released".into());
        let (served, purpose) = self.reconcile(None).await?.ok_or_else(released)?;
        if served != fabric {
            return Err(ChannelError::OtherFabric(served));
        }
        let dir = RunDir::of(&self.host, SERVICE);
        let ready = blocking(move || dir.await_ready(Some(&purpose), READY_DEADLINE));
        ready.await.map_err(ChannelError::NotReady)
    }

    /// Keeps the daemon's peers current, and ends the daemon after its last holder.
    pub async fn keep(&self) -> anyhow::Result<()> {
        let (mut node, mut holders) = (self.sources.node.clone(), self.sources.holders.clone());
        let (mut watch, mut ticks) = (None::<PeerWatch>, interval(INTERVAL));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (cache, follow) =
                watch.as_mut().map(|watch| (&mut watch.cache, &mut watch.follow)).unzip();
            let is_tick = tokio::select! {
                _ = ticks.tick() => true,
                changed = node.changed() => changed.map(|()| false)?,
                changed = holders.changed() => changed.map(|()| false)?,
                Some(Ok(())) = OptionFuture::from(cache.map(WatchCache::changed)) => false,
                Some(()) = OptionFuture::from(follow) => anyhow::bail!("the watch of peers ended"),
            };
            // A node that runs no daemon does nothing here when a claim is prepared.
            let is_peer = node.borrow().labels.contains_key(PEER_FABRIC_LABEL);
            if !(is_peer || watch.is_some() || is_tick && self.has_work().await) {
                continue;
            }
            let seen = watch.as_ref().and_then(|PeerWatch { fabric, cache, .. }| {
                Some((fabric.clone(), cache.borrow().as_ref()?.values().cloned().collect()))
            });
            match self.reconcile(seen).await {
                Err(error) => tracing::warn!("{error}"),
                Ok(None) => watch = None,
                Ok(Some((fabric, _))) => {
                    if watch.as_ref().is_none_or(|watch| watch.fabric != fabric)
                        && let Ok(client) = self.client()
                    {
                        let (cache, follow) = peers::watch(client, &fabric);
                        watch = Some(PeerWatch { fabric, cache, follow: follow.boxed() });
                    }
                }
            }
        }
    }

    /// A ledger that cannot be read shows in its readiness check.
    async fn has_work(&self) -> bool {
        let (records, file) = (self.ledger.records().await.unwrap_or_default(), self.file.clone());
        needs(&records).next().is_some() || blocking(move || file.path().exists()).await
    }

    /// Brings the daemon in line with the ledger, and returns its fabric and its purpose if it is
    /// to run. `seen` is a fabric and its peers, if the caller watches them.
    async fn reconcile(
        &self,
        seen: Option<(String, Vec<Peer>)>,
    ) -> Result<Option<(String, String)>> {
        let (lock, file) = (self.lock.clone(), self.file.clone());
        let (lock, running) = blocking(move || {
            lock.parent().map(std::fs::create_dir_all).transpose()?;
            Result::Ok((lock_file(&lock, LOCK_DEADLINE)?, read(&file)?))
        })
        .await?;
        let records = self.ledger.records().await?;
        let known = running.as_ref().and_then(|service| service.peers.clone());
        let is_served = |fabric: &str| known.as_ref().is_some_and(|known| known.fabric == fabric);
        let Some((device, fabric)) = needs(&records).max_by_key(|(_, fabric)| is_served(fabric))
        else {
            // A record that has been rebuilt does not say whether its holder has a channel.
            return match running.zip(known) {
                Some((service, known)) if records.values().any(Record::is_rebuilt_claim) => {
                    Ok(Some((known.fabric, service.purpose)))
                }
                _ => self.end().await.map(|()| None),
            };
        };
        let unknown = || HostError::new(format!("the family of {device} has no channels"));
        let family = self.families.of_device(device).ok_or_else(unknown)?.clone();
        let count = family.channels().ok_or_else(unknown)?.most_peers();
        let seen = seen.filter(|(watched, _)| watched == fabric).map(|(_, peers)| peers);
        let known = known.filter(|known| known.fabric == fabric && known.addresses.len() == count);
        let peers = self.peers(fabric, count, known, seen).await?;

        let (host, file, unknown) = (self.host.clone(), self.file.clone(), unknown());
        let ask_supervisor = move || {
            // The lock lasts for as long as this thread does, even if the caller gives up.
            let _lock = lock;
            let service = family.channels().ok_or(unknown)?.service(&host, peers)?;
            file.write(&service)?;
            Result::Ok(service.purpose)
        };
        Ok(Some((fabric.into(), blocking(ask_supervisor).await?)))
    }

    /// A node that has its index already makes no request.
    async fn peers(
        &self,
        fabric: &str,
        count: usize,
        known: Option<Peers>,
        mut seen: Option<Vec<Peer>>,
    ) -> Result<Peers> {
        let node = self.sources.node.borrow().clone();
        let (labelled, in_use) = (Peer::of(&node, fabric), known.as_ref().map(|known| known.index));
        let index = match in_use.filter(|index| labelled.is_some_and(|peer| peer.index == *index)) {
            Some(index) => index,
            None => {
                let client = self.client()?;
                let joined = peers::join(&client, &node.owner.name, fabric, count, in_use).await?;
                seen = Some(joined.1);
                joined.0
            }
        };
        let addresses = known.map_or_else(|| vec![None; count], |known| known.addresses);
        let mut peers = Peers { fabric: fabric.into(), index, addresses };
        peers::update(&mut peers, &node, seen.as_deref());
        Ok(peers)
    }

    async fn end(&self) -> Result<()> {
        let (file, dir) = (self.file.clone(), RunDir::of(&self.host, SERVICE));
        blocking(move || {
            file.remove()?;
            dir.await_end(END_DEADLINE).map_err(ChannelError::NotEnded)
        })
        .await?;
        let node = self.sources.node.borrow().clone();
        if node.labels.contains_key(PEER_FABRIC_LABEL) {
            peers::leave(&self.client()?, &node.owner.name).await?;
        }
        Ok(())
    }

    fn client(&self) -> Result<Client> {
        Ok(self.dra.borrow().clone()?.api.client().clone())
    }
}

/// The device and the fabric of each channel that needs our daemon.
fn needs(records: &BTreeMap<String, Record>) -> impl Iterator<Item = (&str, &str)> {
    let all = records.values().flat_map(Record::channels);
    let supervised = all.filter(|(_, granted)| granted.daemon == Daemon::Supervisor);
    supervised.map(|(device, granted)| (device.as_str(), granted.channel.fabric.as_str()))
}

/// A damaged file counts as none, since all of it can be worked out again.
fn read(file: &versioned::File) -> Result<Option<Service>> {
    match file.read() {
        Err(ReadError::Format(FormatError::Damaged(_))) => Ok(None),
        service => Ok(service?),
    }
}
