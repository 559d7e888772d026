//! Who holds each device, and how much of it: by claims, and by what the agents report.

use std::collections::HashMap;

use polydra_api::node_status::Holder as ReportedHolder;
use polydra_kubernetes::objects::{AllocatedDevice, Device as SliceEntry, QuantityTexts};
use polydra_model::{DRIVER, Limits, physical_name, split_replica};

use super::plugins;
use super::published::{DeviceKey, capacity};
use crate::fleet::device::{Api, Device, GIB, Holder};
use crate::fleet::kinds::{AcceleratorKinds, to_number};
use crate::fleet::read::Objects;

/// For each name that a claim may have been given, the position of the real device.
pub type DeviceIndex<'a> = HashMap<DeviceKey<'a>, usize>;

/// How much of a real device one of its published names stands for.
struct Portion<'a> {
    fraction: f64,
    /// The profile, if it is a partition on demand.
    partition: Option<&'a str>,
}

impl Portion<'_> {
    fn of(fraction: f64) -> Self {
        Self { fraction, partition: None }
    }
}

/// Adds the holders, and the devices that only a holder tells of.
pub fn add<'a>(
    devices: &mut Vec<Device<'a>>,
    mut index: DeviceIndex<'a>,
    objects: &'a Objects,
    kinds: &AcceleratorKinds,
) {
    // A held device may have been withdrawn from its slice.
    for (position, device) in devices.iter().enumerate() {
        if device.theirs == Some(false) {
            index.insert(
                DeviceKey { driver: DRIVER, pool: device.node, name: device.name },
                position,
            );
        }
    }
    for claim in &objects.claims.items {
        for result in claim.results() {
            let position = find(&index, result).or_else(|| {
                let device = known_only_from_claim(result, objects, kinds)?;
                index.insert(key(result, device.name), devices.len());
                devices.push(device);
                Some(devices.len() - 1)
            });
            let Some(device) = position.and_then(|position| devices.get_mut(position)) else {
                continue;
            };
            let portion = portion(device, &result.device, Some(&result.consumed_capacity));
            let consumers = claim.status.reserved_for.iter();
            device.add_holder(Holder {
                namespace: &claim.metadata.namespace,
                claim: &claim.metadata.name,
                pods: consumers.map(|consumer| consumer.describe().into()).collect(),
                amount: if result.admin_access { 0.0 } else { portion.fraction },
                parts: portion.partition.into_iter().collect(),
                admin_access: result.admin_access,
                uid: &claim.metadata.uid,
                ..Holder::default()
            });
        }
    }
    add_reported(devices, objects);
    plugins::add_from_pods(devices, objects, kinds);
    devices.iter_mut().for_each(normalize);
}

fn key<'a>(result: &'a AllocatedDevice, name: &'a str) -> DeviceKey<'a> {
    DeviceKey { driver: &result.driver, pool: &result.pool, name }
}

/// One of our replicas or partitions is found under its device, even if no slice has it any more.
fn find(index: &DeviceIndex, result: &AllocatedDevice) -> Option<usize> {
    let name = result.device.as_str();
    let names = [name, split_replica(name).0, physical_name(name)];
    let mut names = names.into_iter().take(if result.driver == DRIVER { names.len() } else { 1 });
    names.find_map(|name| index.get(&key(result, name)).copied())
}

/// The device of a claim, for a user who may read nothing else that would list it.
fn known_only_from_claim<'a>(
    result: &'a AllocatedDevice,
    objects: &'a Objects,
    kinds: &AcceleratorKinds,
) -> Option<Device<'a>> {
    let is_ours = result.driver == DRIVER;
    let would_be_listed = objects.slices.is_read() || is_ours && objects.reports.is_read();
    if would_be_listed || !kinds.has_driver(&result.driver) {
        return None;
    }
    let name = if is_ours { split_replica(&result.device).0 } else { &result.device };
    let described = objects.described_by_claims.get(&(result.pool.clone(), result.device.clone()));
    let device = match described.filter(|_| is_ours) {
        Some(status) => Device::reported(&result.pool, name, status),
        None => Device::new(&result.pool, name),
    };
    Some(Device {
        allocatable: 1.0,
        family: kinds.family_of(&result.driver, name),
        api: Api::Dra,
        driver: &result.driver,
        theirs: Some(!is_ours),
        holders_hidden: true,
        ..device
    })
}

/// A share counts as the largest fraction that it takes of any capacity, a replica as an equal
/// part, and a partition by its memory.
fn portion<'a>(
    device: &Device<'a>,
    name: &'a str,
    consumed: Option<&QuantityTexts>,
) -> Portion<'a> {
    let entries = &device.slice_entries;
    let entry = entries.iter().find(|entry| entry.name == name).copied();
    let fraction_of = |capacity_name: &str| {
        let amount = to_number(consumed?.value(capacity_name).unwrap_or_default());
        let nominal = device.memory_gib.filter(|_| capacity_name == "memory");
        let published = entry.and_then(|entry| capacity(entry, capacity_name));
        Some(amount / published.or(nominal.map(|gib| gib as f64 * GIB))?)
    };
    let capacities = consumed.iter().flat_map(|consumed| consumed.keys());
    if let Some(share) = capacities.filter_map(|name| fraction_of(name)).reduce(f64::max) {
        return Portion::of(share.min(1.0));
    }
    if device.driver == DRIVER && split_replica(name).1.is_some() {
        return Portion::of(1.0 / entries.len().max(1) as f64);
    }
    if name == device.name || device.theirs == Some(true) && entries.len() == 1 {
        return Portion::of(1.0);
    }
    let memory = |entry: &SliceEntry| capacity(entry, "memory");
    let whole = entries.iter().copied().filter_map(memory).reduce(f64::max);
    let fraction = entry.and_then(memory).zip(whole).map_or(1.0, |(part, whole)| part / whole);
    let profile = entry.map(|entry| entry.attributes.text("partition"));
    let profile = profile.filter(|profile| !profile.is_empty());
    Portion { fraction, partition: profile.or((fraction < 1.0).then_some(name)) }
}

/// Adds what only an agent knows: the device plugin's pods, claims that the user may not list, and
/// which claims are prepared.
fn add_reported<'a>(devices: &mut [Device<'a>], objects: &'a Objects) {
    let mut by_device = HashMap::new();
    for (node, report) in objects.each_report() {
        let statuses = report.devices.iter();
        by_device.extend(statuses.map(|status| ((node, &*status.name), &status.holders)));
    }
    for device in devices {
        let Some(&reported) = by_device.get(&(device.node, device.name)) else { continue };
        let from_claims = device.holders.len();
        for holder in device.holders.iter_mut().filter(|_| device.theirs == Some(false)) {
            let uid = holder.uid;
            let entries = || reported.iter().filter(|entry| entry.uid == uid);
            holder.prepared = Some(entries().next().is_some());
            holder.limits = entries().next().map(limits).unwrap_or_default();
            // The agent knows what a share was worth when it was granted. The slices may have
            // changed since.
            let shares = entries().filter_map(share_fraction).reduce(|sum, share| sum + share);
            holder.amount = shares.filter(|_| !holder.admin_access).unwrap_or(holder.amount);
        }
        for entry in reported {
            if !device.holders.iter().take(from_claims).any(|holder| holder.uid == entry.uid) {
                device.add_holder(from_report(device, entry));
            }
        }
    }
}

fn share_fraction(holder: &ReportedHolder) -> Option<f64> {
    let share = holder.share.as_ref()?;
    Some((share.amount as f64 / share.total.max(1) as f64).min(1.0))
}

fn limits(holder: &ReportedHolder) -> Limits {
    holder.share.as_ref().map(|share| share.limits).unwrap_or_default()
}

fn from_report<'a>(device: &Device<'a>, reported: &'a ReportedHolder) -> Holder<'a> {
    let portion = match reported.part.as_str() {
        "" => Portion::of(1.0),
        part => portion(device, part, None),
    };
    let fraction = share_fraction(reported).unwrap_or(portion.fraction);
    // The record of an `Allocate` response has a name, but no namespace until its pod is known.
    let is_claim = !reported.claim.is_empty() && !reported.namespace.is_empty();
    let pod = Some(reported.pod.as_str()).filter(|pod| !pod.is_empty());
    Holder {
        namespace: &reported.namespace,
        claim: if is_claim { &reported.claim } else { "" },
        pods: pod.into_iter().map(Into::into).collect(),
        amount: if reported.admin_access { 0.0 } else { fraction },
        parts: portion.partition.into_iter().collect(),
        admin_access: reported.admin_access,
        prepared: is_claim.then_some(true),
        limits: limits(reported),
        uid: &reported.uid,
        ..Holder::default()
    }
}

/// Sorts the holders, and scales them down if they add up to more than the device. That happens
/// where their shares are unknown, as with a vendor's replicas.
fn normalize(device: &mut Device) {
    let excess = device.held(None) / device.count;
    if excess > 1.0 {
        device.holders.iter_mut().for_each(|holder| holder.amount /= excess);
    }
    device.holders.sort_by(|left, right| {
        (left.namespace, &left.pods, left.claim).cmp(&(right.namespace, &right.pods, right.claim))
    });
    device.holders_hidden &= device.unheld() > 0.0;
}
