//! When a device may be given another fixed layout.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::node_status::Holder;
use polydra_model::{DRIVER, is_within};
use tokio::time::Instant;

use crate::migration::release::{self, BETWEEN_LISTS, DRA_WAIT};
use crate::state::dra_api::{self, DraApi};
use crate::state::pacer::Pacer;
use crate::state::serving::Role;
use crate::state::sources::Sources;
use polydra_ledger::HolderKind;

/// Each layout that is due: it, or what it waits for.
pub type Verdicts = BTreeMap<String, Result<Vec<String>, String>>;

pub struct Layouts {
    /// The devices that have no holder and are in no slice, and since when.
    withdrawn: BTreeMap<String, Instant>,
    /// What claims had on this node, as of when the list began.
    allocated: Option<(Instant, BTreeSet<(String, String)>)>,
    pace: Pacer,
}

impl Default for Layouts {
    fn default() -> Self {
        Self { withdrawn: BTreeMap::new(), allocated: None, pace: Pacer::up_to(BETWEEN_LISTS) }
    }
}

impl Layouts {
    /// Whether a device waits for time to pass, and not for a holder.
    pub fn is_under_way(&self) -> bool {
        !self.withdrawn.is_empty()
    }

    pub async fn judge(&mut self, sources: &Sources, dra: &DraApi) -> Verdicts {
        let inventory = sources.inventory.borrow().clone();
        let (dra, before) = (dra.borrow().clone(), std::mem::take(&mut self.withdrawn));
        let mut verdicts = Verdicts::new();
        for (device, layout) in inventory.layouts_due() {
            if let Some(obstacle) = obstacle(device, sources) {
                verdicts.insert(device.clone(), Err(obstacle));
                continue;
            }
            let is_published = dra_api::pools(&dra).await.is_none_or(|pools| {
                let ours = pools.iter().filter(|pool| pool.driver == DRIVER);
                ours.flat_map(|pool| &pool.devices).any(|name| is_within(name, device))
            });
            let since =
                before.get(device).copied().filter(|_| !is_published).unwrap_or_else(|| {
                    self.pace.hurry();
                    Instant::now()
                });
            self.withdrawn.insert(device.clone(), since);
            verdicts.insert(device.clone(), Ok(layout.clone()));
        }

        let is_unconfirmed = |(device, since): (&String, &Instant)| {
            since.elapsed() > DRA_WAIT && self.claim_on(device, *since).is_some()
        };
        if self.withdrawn.iter().any(is_unconfirmed) && self.pace.take_turn(Instant::now()) {
            let (began, node) = (Instant::now(), sources.node.borrow().owner.name.clone());
            match release::allocated(dra.as_ref().ok(), &node).await {
                Ok(allocated) => self.allocated = Some((began, allocated)),
                Err(error) => tracing::warn!("cannot list the claims: {error:#}"),
            }
        }
        for (device, since) in &self.withdrawn {
            verdicts.extend(
                self.claim_on(device, *since).map(|obstacle| (device.clone(), Err(obstacle))),
            );
        }
        verdicts
    }

    /// A claim that the scheduler has allocated is in no ledger until it is prepared.
    fn claim_on(&self, device: &str, withdrawn: Instant) -> Option<String> {
        let Some((_, all)) =
            self.allocated.as_ref().filter(|(began, _)| *began >= withdrawn + DRA_WAIT)
        else {
            return Some("the scheduler to see that it is withdrawn".into());
        };
        let (_, name) =
            all.iter().find(|(driver, name)| driver == DRIVER && is_within(name, device))?;
        Some(format!("the end of the claim that {name} is allocated to"))
    }
}

fn obstacle(device: &str, sources: &Sources) -> Option<String> {
    let serving = sources.serving.borrow().clone();
    if serving.is_provisional || serving.role_of(device) != Some(Role::Serving) {
        return Some("Polydra to serve its family".into());
    }
    let holders = sources.holders.borrow();
    let own = holders.iter().filter(|(name, _)| is_within(name, device)).flat_map(|(_, own)| own);
    let own: Vec<_> = own.filter(|holder| !holder.admin_access).collect();
    let named: BTreeSet<_> = own.iter().copied().filter_map(describe).collect();
    match (own.is_empty(), named.is_empty()) {
        (true, _) => None,
        (_, true) => Some("the end of a pod of the device plugin".into()),
        _ => Some(format!("the end of {}", Vec::from_iter(named).join(", "))),
    }
}

fn describe(holder: &Holder) -> Option<String> {
    match HolderKind::of(&holder.uid) {
        HolderKind::Claim => Some(format!("claim {}/{}", holder.namespace, holder.claim)),
        HolderKind::Pod => Some(format!("pod {}/{}", holder.namespace, holder.pod)),
        HolderKind::AllocateResponse => None,
    }
}
