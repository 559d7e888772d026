//! Decides when a device may be given another fixed layout.
//!
//! A device whose layout differs from the config's is withdrawn from the ResourceSlices once it has
//! no holder. It is split only after that [withdrawal](crate::engine::withdrawal) is confirmed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use polydra_api::node_status::Holder;
use polydra_ledger::{HolderKind, Holders};
use tokio::time::Instant;

use crate::engine::withdrawal::{self, ClaimListing, SCHEDULER_WAIT, Verdict};
use crate::state::availability::holders_before_layout;
use crate::state::dra_api::{self, DraApi};
use crate::state::inventory::Inventory;
use crate::state::serving::Role;
use crate::state::sources::Sources;

/// What a new layout waits for. Its text completes "the layout waits for".
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    NotServed,
    /// These claims and pods hold the device, each as `KIND NAMESPACE/NAME`.
    Holders(BTreeSet<String>),
    /// An `Allocate` response holds the device, and its pod is not known yet.
    UnknownPod,
    Scheduler,
    /// A claim that has not been prepared yet is allocated this device or partition.
    Allocated(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotServed => write!(formatter, "Polydra to serve its family"),
            Self::Holders(names) => {
                let names = Vec::from_iter(names.iter().map(String::as_str));
                write!(formatter, "the end of {}", names.join(", "))
            }
            Self::UnknownPod => write!(formatter, "the end of a pod of the device plugin"),
            Self::Scheduler => write!(formatter, "the scheduler to see that it is withdrawn"),
            Self::Allocated(name) => {
                write!(formatter, "the end of the claim that {name} is allocated to")
            }
        }
    }
}

/// For each device whose layout is due, that layout or what it waits for.
pub type DueLayouts = BTreeMap<String, Result<Vec<String>, Obstacle>>;

#[derive(Default)]
pub struct LayoutChanges {
    /// The devices that have no holder, each with the time since which it has been in no slice.
    withdrawn: BTreeMap<String, Instant>,
    claims: ClaimListing,
}

impl LayoutChanges {
    /// Whether some device waits for time to pass, and not for a holder to end.
    pub fn is_under_way(&self) -> bool {
        !self.withdrawn.is_empty()
    }

    /// Takes every pending change as far as it can go now, which may list the cluster's claims.
    pub async fn advance(&mut self, sources: &Sources, dra: &DraApi) -> DueLayouts {
        let (inventory, dra) = (sources.inventory.borrow().clone(), dra.borrow().clone());
        let withdrawn_before = std::mem::take(&mut self.withdrawn);
        let mut due = DueLayouts::new();
        for (device, layout) in inventory.layouts_due() {
            if let Some(obstacle) = local_obstacle(device, &inventory, sources) {
                due.insert(device.clone(), Err(obstacle));
                continue;
            }
            let slices = dra_api::pools(&dra).await;
            let since = match withdrawn_before.get(device) {
                Some(since) if !withdrawal::is_published(slices.as_deref(), device) => *since,
                _ => {
                    self.claims.hurry();
                    Instant::now()
                }
            };
            self.withdrawn.insert(device.clone(), since);
            due.insert(device.clone(), Ok(layout.clone()));
        }

        let needs_list = |(device, since): (&String, &Instant)| {
            since.elapsed() > SCHEDULER_WAIT && self.claims.verdict(device, *since) != Verdict::Free
        };
        if self.withdrawn.iter().any(needs_list) && self.claims.take_turn(Instant::now()) {
            let (began, node) = (Instant::now(), sources.node.borrow().owner.name.clone());
            match withdrawal::list_allocated(dra.as_ref().ok(), &node).await {
                Ok(mut allocated) => {
                    allocated.retain(|device| !inventory.is_passed_over(&device.name));
                    self.claims.record(began, allocated);
                }
                Err(error) => tracing::warn!("cannot list the claims: {error}"),
            }
        }
        for (device, since) in &self.withdrawn {
            let obstacle = match self.claims.verdict(device, *since) {
                Verdict::Free => continue,
                Verdict::Unconfirmed => Obstacle::Scheduler,
                Verdict::Allocated(name) => Obstacle::Allocated(name),
            };
            due.insert(device.clone(), Err(obstacle));
        }
        due
    }
}

/// An obstacle that the node knows of without asking the API server.
fn local_obstacle(device: &str, inventory: &Inventory, sources: &Sources) -> Option<Obstacle> {
    let serving = sources.serving.borrow().clone();
    if serving.is_provisional || serving.role_of(device) != Some(Role::Serving) {
        return Some(Obstacle::NotServed);
    }
    held_by(device, inventory, &sources.holders.borrow())
}

fn held_by(device: &str, inventory: &Inventory, holders: &Holders) -> Option<Obstacle> {
    let holders = Vec::from_iter(holders_before_layout(inventory, holders, device));
    let names: BTreeSet<_> = holders.iter().copied().filter_map(describe).collect();
    if names.is_empty() {
        (!holders.is_empty()).then_some(Obstacle::UnknownPod)
    } else {
        Some(Obstacle::Holders(names))
    }
}

fn describe(holder: &Holder) -> Option<String> {
    match HolderKind::of(&holder.uid) {
        HolderKind::Claim => Some(format!("claim {}/{}", holder.namespace, holder.claim)),
        HolderKind::Pod => Some(format!("pod {}/{}", holder.namespace, holder.pod)),
        HolderKind::AllocateResponse => None,
    }
}

#[cfg(test)]
mod tests {
    use polydra_families::Families;
    use polydra_ledger::{Grant, Record};

    use super::*;

    #[test]
    fn a_layout_waits_for_every_holder_but_admin_access() {
        let claim = |device: &str, admin_access| {
            let grant = Grant { device: device.into(), admin_access, ..Grant::default() };
            Record::new("uid", "team", "train", vec![grant])
        };
        let inventory = Inventory::new(&Families::new(&Default::default()));
        let response = || Record::of_allocate_response(&["gpu-1".into()]);
        let pod = Record::of_pod("uid", "team", "web", &["gpu-1".into()].into());
        for (records, expected) in [
            (vec![claim("gpu-1", true), claim("gpu-10", false)], None),
            (vec![claim("gpu-1--half", false)], Some("the end of claim team/train")),
            (vec![response()], Some("the end of a pod of the device plugin")),
            (vec![response(), pod], Some("the end of pod team/web")),
        ] {
            let mut holders = Holders::new();
            for (device, holder) in records.iter().flat_map(Record::holders) {
                holders.entry(device.clone()).or_default().push(holder);
            }
            let obstacle =
                held_by("gpu-1", &inventory, &holders).map(|obstacle| obstacle.to_string());
            assert_eq!(obstacle.as_deref(), expected);
        }
    }
}
