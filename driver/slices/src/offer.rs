//! What of a node's offer can be published, given what the cluster keeps.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::resource::v1 as api;
use polydra_model::{
    Device, Problem, Reason, Share, Sharing, Unit, is_of_family, is_within, order, physical_name,
    split_replica,
};

use crate::features::{Counters, Features};
use crate::{Owner, pool, render};

const NO_CAPACITY: &str = "not shared: `by: memory` needs consumable capacity, which this cluster drops; turn on the DRAConsumableCapacity gate, or use `by: shares`";
const NO_COUNTERS: &str = "no parts on demand: they need shared counters, which this cluster drops; turn on the DRAPartitionableDevices gate";
const OTHER_TERMS: &str = "not offered until its holders have ended, since its sharing has changed";

/// What the node should publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub owner: Owner,
    pub devices: Vec<Device>,
    pub on_demand: Vec<Device>,
    /// The whole devices of which a part on demand is held.
    pub split: BTreeSet<String>,
    /// How claims have each device that is shared, or was when they got it.
    pub terms: BTreeMap<String, BTreeSet<Terms>>,
    /// Those of the devices and parts that no new claim may have.
    pub unhealthy: BTreeMap<String, Reason>,
    /// Every family, in the order in which a claim that fits several should get them.
    pub families: Vec<&'static str>,
    /// Families still on their first discovery. What is published for them stays, so that a
    /// restart changes nothing and a slow family holds up no other.
    pub undecided: Vec<&'static str>,
    /// Families of which discovery found nothing at all.
    pub unseen: Vec<&'static str>,
}

/// The form in which a device is published. The scheduler cannot count a holder of one in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Terms {
    Exclusive,
    Memory,
    Shares(u64),
    Replicas(u64),
}

impl Terms {
    pub fn of_holder(share: Option<&Share>) -> Self {
        match share {
            None => Self::Exclusive,
            Some(Share { replica: Some(index), total, .. }) => {
                Self::Replicas((*total).max(u64::from(*index) + 1))
            }
            Some(Share { unit: Unit::Memory, .. }) => Self::Memory,
            Some(Share { unit: Unit::Shares, total, .. }) => Self::Shares(*total),
        }
    }

    fn of_device(device: &Device, features: Features) -> Self {
        match (device.sharing, features.consumable_capacity) {
            (Some(Sharing::ByMemory), true) => Self::Memory,
            (Some(Sharing::ByShares(count)), true) => Self::Shares(count.into()),
            (Some(Sharing::ByShares(count)), false) => Self::Replicas(count.into()),
            (Some(Sharing::ByMemory), false) | (None, _) => Self::Exclusive,
        }
    }
}

#[derive(Default)]
pub(crate) struct Publishable {
    /// In the scheduler's order of choice.
    pub devices: Vec<api::Device>,
    /// Where that falls short of the offer.
    pub remarks: Vec<Problem>,
}

/// The first generation of a pool with these devices, on Kubernetes 1.34 with every gate on.
pub fn slices(owner: &Owner, devices: &[&Device]) -> Vec<api::ResourceSlice> {
    let render = |device: &&Device| match device.sharing {
        Some(sharing) => render::consumable(device, sharing),
        None => render::with_counters(device),
    };
    let devices: Vec<_> = devices.iter().map(render).collect();
    pool::slices(owner, &devices, Some(Counters::Beside), 1)
}

impl Offer {
    /// Unhealthy devices come last, or without taints not at all.
    pub(crate) fn publishable(
        &self,
        features: Features,
        published: &[&api::Device],
    ) -> Publishable {
        let mut all = Publishable::default();
        for family in &self.families {
            if self.undecided.contains(family) {
                let own = published.iter().filter(|device| is_of_family(&device.name, family));
                all.devices.extend(own.copied().cloned());
                continue;
            }
            let own = self.devices.iter().filter(|device| is_of_family(&device.name, family));
            let (unhealthy, healthy): (Vec<_>, Vec<_>) =
                own.partition(|device| self.unhealthy.contains_key(&device.name));
            let mut healthy = order::for_first_fit(&healthy);
            // Small claims then pack onto the hardware that is split already.
            healthy.sort_by_key(|device| !self.split.contains(&device.name));
            for devices in [healthy, unhealthy] {
                let mut own: Vec<_> = (devices.into_iter())
                    .flat_map(|device| self.forms(device, features, &mut all.remarks))
                    .filter_map(|(name, device)| match self.unhealthy.get(name) {
                        None => Some(device),
                        Some(reason) => features.taints.then(|| render::tainted(device, *reason)),
                    })
                    .collect();
                // One replica of each device comes before a second of any.
                own.sort_by_key(|device| split_replica(&device.name).1);
                all.devices.extend(own);
            }
        }
        all
    }

    /// What stands for one device, each with the name under which its health is known.
    fn forms<'a>(
        &'a self,
        device: &'a Device,
        features: Features,
        remarks: &mut Vec<Problem>,
    ) -> Vec<(&'a String, api::Device)> {
        let mut remark = |message| remarks.push(Problem::of_device(device, message));
        let terms = Terms::of_device(device, features);
        if self.terms.get(&device.name).into_iter().flatten().any(|held| *held != terms) {
            remark(OTHER_TERMS);
            return Vec::new();
        }
        let is_whole = physical_name(&device.name) == device.name;
        let parts: Vec<_> = self
            .on_demand
            .iter()
            .filter(|part| is_whole && is_within(&part.name, &device.name))
            .collect();
        let itself = Some(device).filter(|device| !device.only_in_parts);
        if !parts.is_empty() && features.counters.is_some() {
            let all = itself.into_iter().chain(parts);
            return all.map(|own| (&own.name, render::with_counters(own))).collect();
        }
        if !parts.is_empty() {
            remark(NO_COUNTERS);
        }
        let forms = match (terms, device.sharing) {
            _ if itself.is_none() || self.split.contains(&device.name) => Vec::new(),
            (Terms::Replicas(_), Some(Sharing::ByShares(count))) => {
                (0..count).map(|index| render::replica(device, index, count)).collect()
            }
            (Terms::Exclusive, Some(_)) => {
                remark(NO_CAPACITY);
                vec![render::device(&Device { shared: false, ..device.clone() })]
            }
            (_, Some(sharing)) => vec![render::consumable(device, sharing)],
            (_, None) => vec![render::device(device)],
        };
        forms.into_iter().map(|form| (&device.name, form)).collect()
    }
}

#[cfg(test)]
mod tests;
