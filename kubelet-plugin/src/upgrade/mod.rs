//! Frees a family's devices when its vendor's operator replaces the kernel driver.
//!
//! The operator evicts only the pods of its own device plugin. A pod with one of our claims would
//! keep the kernel module loaded, so the agent evicts those pods by the same rules.
//!
//! The family says when an upgrade is under way. From then on it is in `Sources::upgrading`, which
//! pauses it. `plan` chooses the pods without any I/O, and `pods` lists them.

mod plan;
mod pods;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use polydra_families::Families;
use polydra_kubernetes::Evictor;
use polydra_ledger::HolderKind;
use polydra_model::{Host, UpgradeSigns, VendorStack, is_of_family};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::args::EvictionRules;
use crate::engine::eviction;
use crate::state::events::{Event, Events};
use crate::state::leader::Leader;
use crate::state::send_if_different;
use crate::state::sources::Sources;
use plan::{BlockReason, Blocker, ClaimName, Plan};

/// The time between checks during an upgrade. `kubectl drain` retries an eviction as often.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The task that follows driver upgrades, for all families.
pub struct UpgradeEvictor {
    pub client: Client,
    pub host: Host,
    pub families: Families,
    pub sources: Sources,
    pub rules: EvictionRules,
    pub leader: Leader,
    pub events: Events,
    /// The families whose driver is being replaced. They are paused, so that no new pod takes the
    /// place of an evicted one.
    pub upgrading: watch::Sender<BTreeSet<&'static str>>,
}

/// What one check of a family has found.
enum Upgrade {
    /// Nothing suggests an upgrade that concerns us.
    Unlikely,
    /// An upgrade is or may soon be under way, and these pods hold it up.
    Possible { blockers: Vec<Blocker> },
}

impl UpgradeEvictor {
    /// Runs for as long as the agent does.
    pub async fn run(mut self) -> Result<()> {
        let stacks =
            self.families.iter().filter_map(|family| Some((family.name(), family.vendor_stack()?)));
        let stacks: Vec<_> = stacks.collect();
        // Each family's blockers at the last check, so that no event is repeated.
        let mut reported = BTreeMap::<_, Vec<Blocker>>::new();
        loop {
            let mut must_poll = false;
            for (family, stack) in &stacks {
                match self.check(family, stack).await {
                    Ok(Upgrade::Unlikely) => drop(reported.remove(family)),
                    Ok(Upgrade::Possible { blockers }) => {
                        must_poll = true;
                        if !blockers.is_empty() && reported.get(family) != Some(&blockers) {
                            self.report(family, &blockers);
                        }
                        reported.insert(*family, blockers);
                    }
                    Err(error) => {
                        must_poll = true;
                        tracing::warn!(family, %error, "cannot follow a driver upgrade");
                    }
                }
            }
            tokio::select! {
                changed = self.sources.node.changed() => changed?,
                changed = self.sources.holders.changed(), if !must_poll => changed?,
                () = sleep(CHECK_INTERVAL), if must_poll => {}
            }
        }
    }

    /// Pauses or resumes the family, and evicts its pods if an upgrade is under way.
    async fn check(&self, family: &'static str, stack: &VendorStack) -> Result<Upgrade> {
        let Some(upgrades) = stack.upgrades else { return Ok(Upgrade::Unlikely) };
        let was_underway = self.upgrading.borrow().contains(family);
        let is_suspected = (upgrades.may_be_underway)(&self.sources.node.borrow().labels);
        if !was_underway && (!is_suspected || self.claims_of(family).is_empty()) {
            return Ok(Upgrade::Unlikely);
        }
        let node = self.sources.node.borrow().clone();
        let pods = pods::list_on_node(&self.client, &node.owner.name).await?;
        let installers = pods.iter().flat_map(pods::pending_installers).collect();
        let signs = UpgradeSigns { labels: node.labels, installers, was_underway };
        let host = self.host.clone();
        let is_underway = spawn_blocking(move || (upgrades.is_underway)(&host, &signs)).await?;

        let mut upgrading = self.upgrading.borrow().clone();
        upgrading.retain(|name| *name != family);
        upgrading.extend(is_underway.then_some(family));
        send_if_different(&self.upgrading, upgrading);
        if !is_underway || !self.leader.is_elected() {
            return Ok(Upgrade::Possible { blockers: Vec::new() });
        }
        let blockers = match plan::plan(&self.rules, &pods, &self.claims_of(family), stack) {
            Plan::Blocked(blockers) => blockers,
            Plan::Evict(pods) => self.evict(family, &pods).await?,
        };
        Ok(Upgrade::Possible { blockers })
    }

    /// Returns the pods that the API server would not evict.
    async fn evict(&self, family: &str, pods: &[&Pod]) -> Result<Vec<Blocker>> {
        if pods.is_empty() {
            return Ok(Vec::new());
        }
        let (client, mut refused) = (eviction::client().await?, Vec::new());
        for pod in pods {
            let name = plan::qualified_name(pod);
            let cause =
                match polydra_kubernetes::evict(&client, &(*pod).into(), Evictor::Agent).await {
                    Ok(()) => {
                        let message =
                            format!("evicted {name}, since the {family} driver is being replaced");
                        self.events.send(Event::normal("EvictedForDriverUpgrade", message));
                        continue;
                    }
                    Err(kube::Error::Api(status)) => status.message,
                    Err(error) => error.to_string(),
                };
            refused.push(Blocker { pod: name, reason: BlockReason::EvictionFailed(cause) });
        }
        Ok(refused)
    }

    fn report(&self, family: &str, blockers: &[Blocker]) {
        let pods = Vec::from_iter(blockers.iter().map(Blocker::to_string)).join(", ");
        let message = format!("these pods hold up the {family} driver's upgrade: {pods}");
        self.events.send(Event::warning("DriverUpgradeBlocked", message));
    }

    /// Returns the claims that hold the family's devices. Like the operator, it leaves out those
    /// with admin access.
    fn claims_of(&self, family: &str) -> BTreeSet<ClaimName> {
        let holders = self.sources.holders.borrow();
        (holders.iter().filter(|(device, _)| is_of_family(device, family)))
            .flat_map(|(_, holders)| holders)
            .filter(|holder| {
                !holder.admin_access && HolderKind::of(&holder.uid) == HolderKind::Claim
            })
            .map(|holder| ClaimName {
                namespace: holder.namespace.clone(),
                name: holder.claim.clone(),
            })
            .collect()
    }
}
