//! The task that finishes what a crash or a reboot left undone, and changes fixed layouts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use polydra_api::node_status::Mode;
use polydra_model::{ArrangeError, Problem, SharingPolicy, is_within, physical_name};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::hardware::Change;
use super::layouts::LayoutChanges;
use super::reconciler::Reconciler;
use crate::state::dra_api::DraApi;
use crate::state::inventory::{Inventory, ProblemSource};
use crate::state::leader::Leader;
use crate::state::sources::Sources;

const INTERVAL: Duration = Duration::from_secs(15);
const INTERVAL_DURING_CHANGE: Duration = Duration::from_millis(500);

/// The last attempt to reconcile a device.
struct Attempt {
    time: Instant,
    /// The names that the inventory had for the device and its partitions.
    names: BTreeSet<String>,
    /// The new layout that was asked for, if any.
    layout: Option<Vec<String>>,
    /// Whether the holders needed a limit on compute set up. Nothing else undoes that after the
    /// last pod of a device plugin.
    was_divided: bool,
    failure: Option<ArrangeError>,
}

impl Reconciler {
    /// Reconciles at intervals and whenever the node changes, and reports what is held up among the
    /// inventory's problems. Only the leader does so.
    pub async fn keep_reconciled(
        self,
        dra: DraApi,
        inventory: watch::Sender<Inventory>,
        leader: Leader,
    ) -> anyhow::Result<()> {
        leader.elected().await;
        let (mut sources, mut layouts) = (self.sources().clone(), LayoutChanges::default());
        let mut attempts = BTreeMap::new();
        loop {
            let mut problems = beyond_device_plugin(&sources);
            self.end_services_out_of_reach().await;
            let managed = self.managed_devices().await.into_iter();
            let mut due: BTreeMap<_, _> = managed.map(|device| (device, None)).collect();
            for (device, layout) in layouts.advance(&sources, &dra).await {
                match layout {
                    Ok(layout) => drop(due.insert(device, Some(layout))),
                    Err(obstacle) => problems
                        .push(problem(&device, format!("its new layout waits for {obstacle}"))),
                }
            }
            let next = due.into_iter().map(|(device, layout)| {
                let last = attempts.remove(&device);
                self.attempt(device, layout, last)
            });
            attempts = join_all(next.collect::<Vec<_>>()).await.into_iter().collect();
            problems.extend(attempts.iter().filter_map(|(device, attempt)| {
                Some(problem(device, format!("cannot set it up: {}", attempt.failure.as_ref()?)))
            }));
            inventory.send_if_modified(|inventory| {
                inventory.set_problems(ProblemSource::Hardware, &problems)
            });
            let wait = if layouts.is_under_way() { INTERVAL_DURING_CHANGE } else { INTERVAL };
            timeout(wait, sources.changed()).await.unwrap_or(Ok(()))?;
        }
    }

    /// The physical devices that we have changed, or should have changed for a holder. Those that
    /// have been handed back, or not yet taken, are left to their vendor's tools. One that is being
    /// reset is left until it is back.
    async fn managed_devices(&self) -> BTreeSet<String> {
        let journaled = self.journaled_with_known_holders().await;
        let Sources { inventory, serving, holders, .. } = self.sources();
        let (inventory, serving) = (inventory.borrow().clone(), serving.borrow().clone());
        let held: Vec<_> = holders.borrow().keys().cloned().collect();
        let split = held
            .iter()
            .filter(|name| inventory.is_on_demand(name) || self.is_divided(name))
            .map(|name| physical_name(name).to_owned());
        let is_managed = |device: &String| {
            inventory.can_reach(device)
                && inventory.reset_progress(device).is_none()
                && serving.is_ours(device)
        };
        let lent = self.lent_devices().await.into_iter();
        let lent = lent.filter(|device| !inventory.is_undecided_on(device));
        journaled.into_iter().chain(split).filter(is_managed).chain(lent).collect()
    }

    /// The devices with an entry in the journal, less those whose daemon may have unknown clients.
    /// Lost records of a device plugin's pods come back just before the agent's first decision.
    async fn journaled_with_known_holders(&self) -> Vec<String> {
        let is_early = self.sources().serving.borrow().is_provisional;
        let mut devices = self.journaled_devices().await;
        if is_early {
            let services = self.services().await;
            devices.retain(|device| !services.contains(device));
        }
        devices
    }

    /// A pod of the device plugin is never released, so only this ends its daemon during a pause.
    async fn end_services_out_of_reach(&self) {
        let mut devices = self.journaled_with_known_holders().await;
        devices.retain(|device| !self.sources().inventory.borrow().can_reach(device));
        for device in devices {
            if let Err(cause) = self.end_unneeded_service(&device, Change::None).await {
                tracing::warn!(device, %cause, "cannot end its daemon");
            }
        }
    }

    /// Whether a holder of the device has a limit on compute that needs setting up.
    fn is_divided(&self, device: &str) -> bool {
        let holders = self.sources().holders.borrow();
        let of_device = holders.get(device).into_iter().flatten();
        let mut shares = of_device.filter_map(|holder| holder.share.as_ref());
        shares.any(|share| share.limits.compute.needs_set_up())
    }

    /// Reconciles the device, unless the `last` attempt is recent and the device has not changed
    /// since. So a change elsewhere on the node does not cause another attempt.
    async fn attempt(
        &self,
        device: String,
        layout: Option<Vec<String>>,
        last: Option<Attempt>,
    ) -> (String, Attempt) {
        let inventory = self.sources().inventory.borrow().clone();
        let all_names = inventory.devices().map(|found| &found.name);
        let names = BTreeSet::from_iter(all_names.filter(|name| is_within(name, &device)).cloned());
        let was_divided = self.is_divided(&device);
        let is_current = |last: &Attempt| {
            last.was_divided == was_divided
                && last.names == names
                && last.layout == layout
                && last.time.elapsed() < INTERVAL
        };
        if let Some(last) = last.filter(is_current) {
            return (device, last);
        }
        let (time, change) = (Instant::now(), layout.clone().map_or(Change::None, Change::Layout));
        let failure = self.reconcile(&device, change).await.err();
        (device, Attempt { time, names, layout, was_divided, failure })
    }
}

/// Reports what the config asks for that the node cannot give while it serves a device plugin.
fn beyond_device_plugin(sources: &Sources) -> Vec<Problem> {
    const BY_MEMORY: &str = "not shared: `by: memory` needs DRA, since a device plugin can only \
                             count; use `by: shares`";
    const ON_DEMAND: &str = "no parts on demand: they need DRA, since a device plugin cannot list \
                             devices that overlap";
    const PASSTHROUGH: &str = "not offered for passthrough: that needs DRA";
    if sources.serving.borrow().mode() == Mode::Dra {
        return Vec::new();
    }
    let inventory = sources.inventory.borrow();
    let by_memory = (inventory.devices())
        .filter(|device| device.sharing == Some(SharingPolicy::ByMemory))
        .map(|device| problem(&device.name, BY_MEMORY.into()));
    let split: BTreeSet<_> = inventory.on_demand().map(|part| physical_name(&part.name)).collect();
    let passthrough = (inventory.devices())
        .filter(|device| device.passthrough.is_offered())
        .map(|device| problem(&device.name, PASSTHROUGH.into()));
    by_memory
        .chain(passthrough)
        .chain(split.into_iter().map(|device| problem(device, ON_DEMAND.into())))
        .collect()
}

fn problem(device: &str, message: String) -> Problem {
    Problem { device: Some(device.into()), message }
}
