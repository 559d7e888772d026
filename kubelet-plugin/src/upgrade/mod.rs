//! Clears a family's devices when its vendor's operator replaces the kernel driver. The operator
//! evicts only the pods that it knows, and a pod with one of our claims would keep the module loaded.

mod plan;
mod pods;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use polydra_families::Families;
use polydra_model::{Host, UpgradeSigns, VendorStack, is_of_family};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::args::EvictionRules;
use crate::state::events::{Event, Events};
use crate::state::leader::Leader;
use crate::state::send_if_different;
use crate::state::sources::Sources;
use plan::{Claims, Plan};
use polydra_ledger::HolderKind;

/// As often as `kubectl drain` tries a refused eviction.
const RETRY: Duration = Duration::from_secs(5);

pub struct UpgradeEvictor {
    pub client: Client,
    pub host: Host,
    pub families: Families,
    pub sources: Sources,
    pub rules: EvictionRules,
    pub leader: Leader,
    pub events: Events,
    /// The families whose driver is being replaced. They are paused, so that no pod takes the place
    /// of an evicted one.
    pub upgrading: watch::Sender<BTreeSet<&'static str>>,
}

impl UpgradeEvictor {
    pub async fn run(mut self) -> Result<()> {
        let stacks =
            self.families.iter().filter_map(|family| Some((family.name(), family.vendor_stack()?)));
        let stacks: Vec<_> = stacks.collect();
        // By family, the blocking pods of the last event, so that none is repeated.
        let mut reported = BTreeMap::<_, Vec<String>>::new();
        loop {
            let mut is_watchful = false;
            for (family, stack) in &stacks {
                match self.look(family, stack).await {
                    Ok(None) => drop(reported.remove(family)),
                    Ok(Some(blockers)) => {
                        is_watchful = true;
                        if !blockers.is_empty() && reported.get(family) != Some(&blockers) {
                            let message = format!(
                                "these pods hold up the {family} driver's upgrade: {}",
                                blockers.join(", ")
                            );
                            self.events.send(Event::warning("DriverUpgradeBlocked", message));
                        }
                        reported.insert(*family, blockers);
                    }
                    Err(error) => {
                        is_watchful = true;
                        tracing::warn!(family, %error, "cannot follow a driver upgrade");
                    }
                }
            }
            tokio::select! {
                changed = self.sources.node.changed() => changed?,
                changed = self.sources.holders.changed(), if !is_watchful => changed?,
                () = sleep(RETRY), if is_watchful => {}
            }
        }
    }

    /// Returns the pods that block an upgrade, or `None` if there is no reason to look again soon.
    async fn look(&self, family: &'static str, stack: &VendorStack) -> Result<Option<Vec<String>>> {
        let Some(upgrades) = stack.upgrades else { return Ok(None) };
        let was_underway = self.upgrading.borrow().contains(family);
        let is_suspected = (upgrades.may_be_underway)(&self.sources.node.borrow().labels);
        if !was_underway && (!is_suspected || self.claims(family).is_empty()) {
            return Ok(None);
        }
        let node = self.sources.node.borrow().clone();
        let pods = pods::on_node(&self.client, &node.owner.name).await?;
        let installers = pods.iter().flat_map(pods::installers).collect();
        let (host, signs) =
            (self.host.clone(), UpgradeSigns { labels: node.labels, installers, was_underway });
        let is_underway = spawn_blocking(move || (upgrades.is_underway)(&host, &signs)).await?;

        let mut upgrading = self.upgrading.borrow().clone();
        upgrading.retain(|name| *name != family);
        upgrading.extend(is_underway.then_some(family));
        send_if_different(&self.upgrading, upgrading);
        if !is_underway || !self.leader.is_elected() {
            return Ok(Some(Vec::new()));
        }
        Ok(Some(match self.rules.plan(&pods, &self.claims(family), stack) {
            Plan::Blocked(blockers) => blockers,
            Plan::Evict(pods) => self.evict(family, &pods).await?,
        }))
    }

    /// Returns those that the API server would not evict, each with its reason.
    async fn evict(&self, family: &str, pods: &[&Pod]) -> Result<Vec<String>> {
        if pods.is_empty() {
            return Ok(Vec::new());
        }
        let (client, mut refused) = (pods::client_for_evictions().await?, Vec::new());
        for pod in pods {
            let name = plan::name(pod);
            match pods::evict(&client, pod).await {
                Ok(()) => self.events.send(Event::normal(
                    "EvictedForDriverUpgrade",
                    format!("evicted {name}, since the {family} driver is being replaced"),
                )),
                Err(reason) => refused.push(format!("{name} ({reason})")),
            }
        }
        Ok(refused)
    }

    /// The operator leaves pods with admin access alone, and so do we.
    fn claims(&self, family: &str) -> Claims {
        let holders = self.sources.holders.borrow();
        let of_family = holders.iter().filter(|(device, _)| is_of_family(device, family));
        of_family
            .flat_map(|(_, holders)| holders)
            .filter(|holder| {
                !holder.admin_access && HolderKind::of(&holder.uid) == HolderKind::Claim
            })
            .map(|holder| (holder.namespace.clone(), holder.claim.clone()))
            .collect()
    }
}
