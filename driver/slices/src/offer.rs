//! What a node offers, and how much of that can be published, given which fields the cluster keeps
//! and what its scheduler survives.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::resource::v1 as api;
use polydra_kubernetes::{Fault, Owner, Release};
use polydra_model::{
    Device, Limits, Problem, Reason, Share, SharingPolicy, is_of_family, is_within, order,
    physical_name, split_replica,
};

use crate::cut::{counter_set_of, cut, has_short_slice, is_part, is_shared};
use crate::features::{Counters, Features};
use crate::sharing::{SharingMode, limits_in_force, packs_as_capacity, published_replicas};
use crate::{pool, render};

const NO_CAPACITY: &str = "not shared: `by: memory` needs consumable capacity, which this cluster \
                           drops; turn on the DRAConsumableCapacity gate, or use `by: shares`";
const CAPACITY_CRASHES: &str = "not shared: with `by: memory`, one claim for several devices \
                                would crash the scheduler of Kubernetes 1.34; upgrade to 1.35, \
                                use `by: shares`, or set `trustClaims`";
const NO_COUNTERS: &str = "no parts on demand: they need shared counters, which this cluster \
                           drops; turn on the DRAPartitionableDevices gate";
const COUNTERS_CRASH: &str = "no parts on demand: one claim for all devices would crash this \
                              release's scheduler; upgrade to Kubernetes 1.35.6 or 1.36.2, or use \
                              a fixed layout";
const SHORT_SLICE: &str = "no parts on demand: their slice would be so short that one claim could \
                           crash the scheduler of Kubernetes 1.34; turn off the \
                           DRAConsumableCapacity gate, or upgrade to 1.35.6";
const SHARING_CHANGED: &str =
    "not offered until its holders have ended, since its sharing has changed";

/// What the node should publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The node.
    pub owner: Owner,
    /// The devices that exist now.
    pub devices: Vec<Device>,
    /// The parts that can be made of those devices when a claim asks for one.
    pub on_demand: Vec<Device>,
    /// Whether the kubelet prepares the claims that the scheduler makes for extended resources.
    pub offers_extended_resources: bool,
    /// The whole devices of which a part on demand is held.
    pub split: BTreeSet<String>,
    /// The share of each holder, for every device that is shared now or was when a holder got it.
    /// `None` stands for a holder of the whole device. [`crate::shares_that_matter`] says which
    /// may be left out.
    pub held: BTreeMap<String, Vec<Option<Share>>>,
    /// The devices and parts that no new claim may have, with the reason.
    pub unhealthy: BTreeMap<String, Reason>,
    /// The devices and parts that an admin keeps new claims off.
    pub cordoned: BTreeSet<String>,
    /// Every family, in the order in which a claim that fits several should get them.
    pub families: Vec<&'static str>,
    /// The families whose first discovery has not ended. What is published for them stays, so that
    /// a restart changes nothing and a slow family holds up no other.
    pub undecided: Vec<&'static str>,
    /// The families of which discovery found nothing at all.
    pub unseen: Vec<&'static str>,
}

pub(crate) struct Publishable {
    /// The devices of each slice, in the scheduler's order of choice.
    pub slices: Vec<Vec<api::Device>>,
    /// The devices that are not published as they were offered, and why.
    pub problems: Vec<Problem>,
}

/// The slices that a new pool with these devices would have on Kubernetes 1.34 with counters. It
/// needs no cluster, and is for showing what a node would publish.
pub fn slices(owner: &Owner, devices: &[&Device]) -> Vec<api::ResourceSlice> {
    let render = |device: &&Device| match device.sharing {
        Some(SharingPolicy::ByShares(count)) if !packs_as_capacity(device) => {
            (0..count).map(|index| render::replica(device, index, count)).collect()
        }
        Some(sharing) => vec![render::consumable(device, sharing)],
        None => vec![render::with_counters(device)],
    };
    let mut devices: Vec<_> = devices.iter().flat_map(render).collect();
    devices.sort_by_key(|device| (is_part(device), split_replica(&device.name).1));
    let (counters, release) = (Some(Counters::Beside), Some(Release::new(34, 0)));
    let mut slices = cut(&devices, Features { counters, release, ..Features::default() });
    slices.iter_mut().for_each(|slice| slice.sort_by_key(is_part));
    pool::slices(owner, &slices, counters, 1)
}

impl Offer {
    /// What to publish on a cluster with these features, whose pool now has the `published`
    /// devices.
    pub(crate) fn publishable(
        &self,
        features: Features,
        published: &[&api::Device],
    ) -> Publishable {
        // The devices that give up their parts on demand, so that no slice is short.
        let mut kept_whole = BTreeSet::new();
        loop {
            let mut renderer = Renderer { offer: self, features, kept_whole, problems: Vec::new() };
            let mut devices = renderer.in_order(published, &BTreeMap::new());
            for device in &mut devices {
                render::offer_as_extended_resource(device, self.offers_extended_resources);
            }
            let mut slices = cut(&devices, features);
            // On such a release a shared device is published only if its rule trusts every claim.
            let can_crash = features.crashes_on_short_slice()
                && has_short_slice(&slices)
                && !devices.iter().any(is_shared);
            let mut sets = devices.iter().filter_map(counter_set_of);
            if let Some(set) = sets.rfind(|set| can_crash && !renderer.kept_whole.contains(*set)) {
                kept_whole = renderer.kept_whole;
                kept_whole.insert(set.to_owned());
                continue;
            }
            // Health changes the order only within a slice, so that a taint moves no device.
            let problems = std::mem::take(&mut renderer.problems);
            let preferred = renderer.in_order(published, &self.unhealthy);
            let ranks: BTreeMap<_, _> =
                preferred.iter().enumerate().map(|(rank, device)| (&device.name, rank)).collect();
            for slice in &mut slices {
                slice.sort_by_key(|device| (is_part(device), ranks.get(&device.name).copied()));
            }
            return Publishable { slices, problems };
        }
    }
}

/// Renders an offer's devices for one cluster.
struct Renderer<'a> {
    offer: &'a Offer,
    features: Features,
    /// The devices whose parts on demand are not published.
    kept_whole: BTreeSet<String>,
    problems: Vec<Problem>,
}

impl<'a> Renderer<'a> {
    /// Everything to publish, with the devices of `last` at the end of their family. An unhealthy
    /// or cordoned device is tainted, or is left out if the cluster drops taints.
    fn in_order(
        &mut self,
        published: &[&api::Device],
        last: &BTreeMap<String, Reason>,
    ) -> Vec<api::Device> {
        let (offer, has_taints, mut all) = (self.offer, self.features.taints, Vec::new());
        for family in &offer.families {
            if offer.undecided.contains(family) {
                let kept = published.iter().filter(|device| is_of_family(&device.name, family));
                all.extend(kept.copied().cloned());
                continue;
            }
            let members = offer.devices.iter().filter(|device| is_of_family(&device.name, family));
            let (last, first): (Vec<_>, Vec<_>) =
                members.partition(|device| last.contains_key(&device.name));
            let mut first = order::for_first_fit(&first);
            // Small claims then pack onto the hardware that is split already.
            first.sort_by_key(|device| !offer.split.contains(&device.name));
            for devices in [first, last] {
                let mut entries = Vec::new();
                for device in devices {
                    for (name, entry) in self.entries_of(device) {
                        // One replica of each device comes before a second of any.
                        let spreads = !device.sharing_options.pack;
                        let round = split_replica(&entry.name).1.filter(|_| spreads);
                        let fault = offer.unhealthy.get(name).copied();
                        let entry = render::tainted(entry, fault, offer.cordoned.contains(name));
                        if has_taints || entry.taints.is_none() {
                            entries.push((round, entry));
                        }
                    }
                }
                entries.sort_by_key(|(round, _)| *round);
                all.extend(entries.into_iter().map(|(_, entry)| entry));
            }
        }
        all
    }

    /// The entries that stand for one device: itself, its replicas, or itself and its parts. Each
    /// comes after the name that [`Offer::unhealthy`] would have for it.
    fn entries_of(&mut self, device: &'a Device) -> Vec<(&'a String, api::Device)> {
        let (offer, features) = (self.offer, self.features);
        let mut report = |message| self.problems.push(Problem::of_device(device, message));
        let mode = SharingMode::of_device(device, features);
        let holders = offer.held.get(&device.name).map_or(&[][..], Vec::as_slice);
        if mode == SharingMode::Exclusive && device.sharing.is_some() {
            report(if features.consumable_capacity { CAPACITY_CRASHES } else { NO_CAPACITY });
        }
        let admits_all = holders.iter().all(|holder| mode.admits(holder.as_ref()));
        let Some(limits) = limits_in_force(device, holders).filter(|_| admits_all) else {
            report(SHARING_CHANGED);
            return Vec::new();
        };
        let is_whole = physical_name(&device.name) == device.name;
        let parts: Vec<_> = (offer.on_demand.iter())
            .filter(|part| is_whole && is_within(&part.name, &device.name))
            .collect();
        let itself = Some(device).filter(|device| !device.only_in_parts);
        match features.counters {
            _ if parts.is_empty() => {}
            None => report(NO_COUNTERS),
            Some(Counters::Apart) if features.has(Fault::CrashesOnAllWithCounters) => {
                report(COUNTERS_CRASH);
            }
            Some(_) if self.kept_whole.contains(&device.name) => report(SHORT_SLICE),
            Some(_) => {
                let all = itself.into_iter().chain(parts);
                return all.map(|entry| (&entry.name, render::with_counters(entry))).collect();
            }
        }
        let limited = || Device { limits, ..device.clone() };
        let entries = match (mode, device.sharing) {
            _ if itself.is_none() || offer.split.contains(&device.name) => Vec::new(),
            (SharingMode::Replicas(_), Some(SharingPolicy::ByShares(count))) => {
                let (indices, device) = (published_replicas(count, holders).into_iter(), limited());
                indices.map(|index| render::replica(&device, index, count)).collect()
            }
            (SharingMode::Exclusive, Some(_)) => {
                let limits = Limits::default();
                vec![render::exclusive(&Device { shared: false, limits, ..device.clone() })]
            }
            (_, Some(sharing)) => vec![render::consumable(&limited(), sharing)],
            (_, None) => vec![render::exclusive(device)],
        };
        entries.into_iter().map(|entry| (&device.name, entry)).collect()
    }
}

#[cfg(test)]
mod tests;
