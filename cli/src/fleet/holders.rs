//! Who holds each device, and how much of it: by claims, and by what the agents report.

use std::collections::HashMap;

use polydra_model::{DRIVER, physical_name, split_replica};

use super::device::{Api, Device, Holder};
use super::dra::{Allocated, Offer};
use super::objects::ReportedHolder;
use super::read::Objects;
use super::{Kinds, plugins};

/// By driver, pool and published name, the place of the real device.
pub type Index<'a> = HashMap<(&'a str, &'a str, &'a str), usize>;

pub fn add<'a>(
    devices: &mut Vec<Device<'a>>,
    mut index: Index<'a>,
    objects: &'a Objects,
    kinds: &Kinds,
) {
    // A held device may have been withdrawn from its slice.
    for (at, device) in devices.iter().enumerate().filter(|(_, own)| own.theirs == Some(false)) {
        index.insert((DRIVER, device.node, device.name), at);
    }
    for claim in &objects.claims.items {
        for result in claim.results() {
            let found = find(&index, result).or_else(|| {
                let device = only_claimed(result, objects, kinds)?;
                index.insert((&result.driver, &result.pool, device.name), devices.len());
                devices.push(device);
                Some(devices.len() - 1)
            });
            let Some(device) = found.and_then(|at| devices.get_mut(at)) else { continue };
            let admin_access = result.admin_access;
            let (amount, part) = portion(device, &result.device, Some(result));
            device.hold(Holder {
                namespace: &claim.metadata.namespace,
                claim: &claim.metadata.name,
                pods: claim.pods(),
                amount: if admin_access { 0.0 } else { amount },
                parts: part.into_iter().collect(),
                admin_access,
                prepared: None,
                uid: &claim.metadata.uid,
            });
        }
    }
    add_reported(devices, objects);
    plugins::add_own_pods(devices, objects, kinds);
    devices.iter_mut().for_each(fit);
}

fn find(index: &Index, result: &Allocated) -> Option<usize> {
    let name = result.device.as_str();
    let names = [name, split_replica(name).0, physical_name(name)];
    let mut names = names.into_iter().take(if result.driver == DRIVER { 3 } else { 1 });
    names.find_map(|name| index.get(&(&result.driver, &result.pool, name)).copied())
}

/// For a user who may read claims, and nothing that lists this device.
fn only_claimed<'a>(
    result: &'a Allocated,
    objects: &'a Objects,
    kinds: &Kinds,
) -> Option<Device<'a>> {
    let is_ours = result.driver == DRIVER;
    let is_listed = objects.slices.is_read() || is_ours && objects.reports.is_read();
    if is_listed || kinds.has_driver(&result.driver) != Some(true) {
        return None;
    }
    let name = if is_ours { split_replica(&result.device).0 } else { &result.device };
    let described = objects.described.get(&(result.pool.clone(), result.device.clone()));
    let device = match described.filter(|_| is_ours) {
        Some(facts) => Device::reported(&result.pool, name, facts),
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

/// How much of a device one of its published names stands for, and the profile if that is a part.
fn portion<'a>(
    device: &Device<'a>,
    name: &'a str,
    result: Option<&Allocated>,
) -> (f64, Option<&'a str>) {
    let offer = device.offers.iter().find(|offer| offer.name == name).copied();
    let of_capacity = |capacity: &str| {
        let consumed = result?.consumed_capacity.get(capacity)?.0;
        let sold = device
            .memory_gib
            .filter(|_| capacity == "memory")
            .map(|gib| gib as f64 * (1 << 30) as f64);
        Some(consumed / offer.and_then(|offer| offer.capacity(capacity)).or(sold)?)
    };
    let consumed = result.iter().flat_map(|result| result.consumed_capacity.keys());
    if let Some(share) = consumed.filter_map(|name| of_capacity(name)).reduce(f64::max) {
        return (share.min(1.0), None);
    }
    if device.driver == DRIVER && split_replica(name).1.is_some() {
        return (1.0 / device.offers.len().max(1) as f64, None);
    }
    if name == device.name || device.theirs == Some(true) && device.offers.len() == 1 {
        return (1.0, None);
    }
    let memory = |offer: &&Offer| offer.capacity("memory");
    let whole = device.offers.iter().filter_map(memory).reduce(f64::max);
    let part = offer.as_ref().and_then(memory).zip(whole).map_or(1.0, |(own, whole)| own / whole);
    let profile = offer.map(|offer| offer.attributes.text("partition")).filter(|it| !it.is_empty());
    (part, profile.or((part < 1.0).then_some(name)))
}

/// The agent knows the device plugin's pods, claims that the user cannot list, and what is prepared.
fn add_reported<'a>(devices: &mut [Device<'a>], objects: &'a Objects) {
    let mut reported = HashMap::new();
    for report in objects.reports.items() {
        let devices = report.status.devices.iter();
        reported.extend(devices.map(|own| ((&*report.metadata.name, &*own.name), &own.holders)));
    }
    for device in devices {
        let Some(&holders) = reported.get(&(device.node, device.name)) else { continue };
        let by_claims = device.holders.len();
        for own in device.holders.iter_mut().filter(|_| device.theirs == Some(false)) {
            let theirs = || holders.iter().filter(|it| it.uid == own.uid);
            own.prepared = Some(theirs().next().is_some());
            // It has the terms on which a share was granted, which the slices may no longer have.
            let shares = theirs().filter_map(fraction).reduce(|a, b| a + b);
            own.amount = shares.filter(|_| !own.admin_access).unwrap_or(own.amount);
        }
        for own in holders {
            if !device.holders.iter().take(by_claims).any(|it| it.uid == own.uid) {
                device.hold(holder(device, own));
            }
        }
    }
}

fn fraction(holder: &ReportedHolder) -> Option<f64> {
    holder.share.as_ref().map(|share| (share.amount / share.total.max(1.0)).clamp(0.0, 1.0))
}

fn holder<'a>(device: &Device<'a>, own: &'a ReportedHolder) -> Holder<'a> {
    let (amount, part) =
        if own.part.is_empty() { (1.0, None) } else { portion(device, &own.part, None) };
    // The device plugin's answer has a name, but no namespace until its pod is known.
    let is_claim = !own.claim.is_empty() && !own.namespace.is_empty();
    Holder {
        namespace: &own.namespace,
        claim: if is_claim { &own.claim } else { "" },
        pods: Some(own.pod.as_str())
            .filter(|pod| !pod.is_empty())
            .map(Into::into)
            .into_iter()
            .collect(),
        amount: if own.admin_access { 0.0 } else { fraction(own).unwrap_or(amount) },
        parts: part.into_iter().collect(),
        admin_access: own.admin_access,
        prepared: is_claim.then_some(true),
        uid: &own.uid,
    }
}

/// Holders whose terms are unknown, as of a vendor's replicas, split the device between them.
fn fit(device: &mut Device) {
    let excess = device.held(None) / device.count;
    if excess > 1.0 {
        device.holders.iter_mut().for_each(|holder| holder.amount /= excess);
    }
    device
        .holders
        .sort_by(|a, b| (a.namespace, &a.pods, a.claim).cmp(&(b.namespace, &b.pods, b.claim)));
    device.holders_hidden &= device.unheld() > 0.0;
}
