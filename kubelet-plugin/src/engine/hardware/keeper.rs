//! Finishes what a crash or a reboot left undone, and changes fixed layouts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use polydra_api::node_status::Mode;
use polydra_model::{Problem, SharingPolicy, is_within, physical_name};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Arranger;
use super::layouts::Layouts;
use crate::state::dra_api::DraApi;
use crate::state::inventory::{Inventory, ProblemSource};
use crate::state::leader::Leader;
use crate::state::serving::Role;

const AT_REST: Duration = Duration::from_secs(15);
const WHILE_BUSY: Duration = Duration::from_millis(500);

/// The last attempt on a device.
struct Attempt {
    time: Instant,
    /// What the inventory had of it, and the layout that was ordered.
    seen: (BTreeSet<String>, Option<Vec<String>>),
    failure: Option<String>,
}

impl Arranger {
    pub async fn keep(
        self,
        dra: DraApi,
        inventory: watch::Sender<Inventory>,
        leader: Leader,
    ) -> Result<()> {
        leader.elected().await;
        let (mut sources, mut layouts) = (self.sources.clone(), Layouts::default());
        let mut attempts = BTreeMap::new();
        loop {
            let mut remarks = self.plugin_remarks();
            let mut due: BTreeMap<_, _> =
                self.in_care().into_iter().map(|name| (name, None)).collect();
            for (device, verdict) in layouts.judge(&sources, &dra).await {
                match verdict {
                    Ok(layout) => drop(due.insert(device, Some(layout))),
                    Err(obstacle) => remarks
                        .push(remark(&device, format!("its new layout waits for {obstacle}"))),
                }
            }
            let next = due.into_iter().map(|(device, layout)| {
                let last = attempts.remove(&device);
                self.attempt(device, layout, last)
            });
            attempts = join_all(next.collect::<Vec<_>>()).await.into_iter().collect();
            remarks.extend(attempts.iter().filter_map(|(device, attempt)| {
                Some(remark(device, format!("cannot set it up: {}", attempt.failure.as_ref()?)))
            }));
            inventory.send_if_modified(|inventory| {
                inventory.set_problems(ProblemSource::Hardware, &remarks)
            });
            let wait = if layouts.is_under_way() { WHILE_BUSY } else { AT_REST };
            timeout(wait, sources.changed()).await.unwrap_or(Ok(()))?;
        }
    }

    /// The devices that we have changed or should have. A vendor's own tools may have those back.
    fn in_care(&self) -> BTreeSet<String> {
        let (inventory, serving) =
            (self.sources.inventory.borrow().clone(), self.sources.serving.borrow().clone());
        let held: Vec<_> = self.sources.holders.borrow().keys().cloned().collect();
        let split = held
            .iter()
            .filter(|name| inventory.is_on_demand(name))
            .map(|name| physical_name(name).to_owned());
        let all = self.notebook.devices().into_iter().chain(split);
        all.filter(|device| {
            inventory.can_reach(device) && serving.role_of(device) != Some(Role::Off)
        })
        .collect()
    }

    /// Not with every change of the node, but at once with a change of this device.
    async fn attempt(
        &self,
        device: String,
        layout: Option<Vec<String>>,
        last: Option<Attempt>,
    ) -> (String, Attempt) {
        let inventory = self.sources.inventory.borrow().clone();
        let names =
            inventory.devices().map(|own| &own.name).filter(|name| is_within(name, &device));
        let seen = (names.cloned().collect(), layout.clone());
        if let Some(last) = last.filter(|last| last.seen == seen && last.time.elapsed() < AT_REST) {
            return (device, last);
        }
        let time = Instant::now();
        let failure = self.arrange(&device, layout).await.err().map(|error| error.to_string());
        (device, Attempt { time, seen, failure })
    }

    /// What the config asks for and a device plugin cannot give.
    fn plugin_remarks(&self) -> Vec<Problem> {
        if self.sources.serving.borrow().mode() == Mode::Dra {
            return Vec::new();
        }
        let inventory = self.sources.inventory.borrow();
        let by_memory =
            inventory.devices().filter(|device| device.sharing == Some(SharingPolicy::ByMemory));
        let by_memory = by_memory.map(|device| {
            remark(
                &device.name,
                "not shared: `by: memory` needs DRA, since a device plugin can only count; use \
                 `by: shares`"
                    .into(),
            )
        });
        let split: BTreeSet<_> =
            inventory.on_demand().map(|part| physical_name(&part.name)).collect();
        let split = split.into_iter().map(|device| {
            remark(
                device,
                "no parts on demand: they need DRA, since a device plugin cannot list devices \
                 that overlap"
                    .into(),
            )
        });
        by_memory.chain(split).collect()
    }
}

fn remark(device: &str, message: String) -> Problem {
    Problem { device: Some(device.into()), message }
}
