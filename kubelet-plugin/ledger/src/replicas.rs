//! Replicas, which are how a device plugin shares a device.
//!
//! A device plugin can only count. So a device that is shared by shares is listed once for each
//! share, with the IDs `ID::0`, `ID::1` and so on. The kubelet stores these IDs.

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::{Device, Limits, Share, SharingPolicy};
use serde::{Deserialize, Serialize};

use crate::record::{Grant, Record};

const SEPARATOR: &str = "::";

/// The replicas of one device that a container or a pod has. The kubelet's checkpoint stores this
/// as JSON, in an annotation of the `Allocate` response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replicas {
    /// How many replicas the device had when these were given out.
    pub total: u32,
    /// Which of them are held, counted from zero.
    pub indices: BTreeSet<u32>,
    /// What holds them to their size. A lost record gets this back from the checkpoint.
    #[serde(default, skip_serializing_if = "Limits::is_none")]
    pub limits: Limits,
}

/// A holder's replicas, by device name. A device that is held whole is absent.
pub type Shares = BTreeMap<String, Replicas>;

/// How many replicas the device has. `None` if a container gets all of the device.
pub fn count(device: &Device) -> Option<u32> {
    match device.sharing? {
        SharingPolicy::ByShares(count) => Some(count),
        SharingPolicy::ByMemory => None,
    }
}

/// The IDs under which a device plugin lists the device, each with its replica's index if it has
/// one.
pub fn ids(device: &Device) -> Vec<(String, Option<u32>)> {
    let Some(listing) = &device.listing else { return Vec::new() };
    match count(device) {
        Some(count) => (0..count).map(|index| (id(&listing.id, index), Some(index))).collect(),
        None => vec![(listing.id.clone(), None)],
    }
}

/// The ID of one replica of the device that is listed as `device_id`.
pub fn id(device_id: &str, index: u32) -> String {
    format!("{device_id}{SEPARATOR}{index}")
}

/// Which replica of this device an ID names, whether or not we would list that replica now. `None`
/// if the ID is not that of a replica of this device.
pub fn index(id: &str, device: &Device) -> Option<u32> {
    let (device_id, index) = id.rsplit_once(SEPARATOR)?;
    let listed = device.listing.as_ref().map_or(&device.id, |listing| &listing.id);
    index.parse().ok().filter(|_| device_id == listed)
}

/// How many replicas these IDs show the device to have. `None` if none is a replica of it.
pub fn count_among<'a>(ids: impl IntoIterator<Item = &'a String>, device: &Device) -> Option<u32> {
    ids.into_iter().filter_map(|id| index(id, device)).max()?.checked_add(1)
}

/// The record of an `Allocate` response with these devices, some of which it has only `shares` of.
/// Its UID, and so its CDI names, differ with the replicas and their total.
pub fn response_record(devices: &[String], shares: &Shares) -> Record {
    let with_replicas = |device: &String| match shares.get(device) {
        Some(Replicas { total, indices, .. }) => {
            let indices: Vec<_> = indices.iter().map(u32::to_string).collect();
            format!("{device}{SEPARATOR}{}/{total}", indices.join("+"))
        }
        None => device.clone(),
    };
    let uid = Record::of_allocate_response(&Vec::from_iter(devices.iter().map(with_replicas))).uid;
    let mut record = Record { uid, ..Record::of_allocate_response(devices) };
    record.grants.retain(|grant| !shares.contains_key(&grant.device));
    record.grants.extend(grants(shares));
    record
}

/// A [pod's record](Record::of_pod) that has only `shares` of some of its devices.
pub fn with_shares(mut pod: Record, shares: &Shares) -> Record {
    pod.held_without_grant.retain(|device| !shares.contains_key(device));
    // A pod has no requests, and no CDI spec may be written from these grants.
    Record { grants: grants(shares).collect(), requests_unknown: !shares.is_empty(), ..pod }
}

fn grants(shares: &Shares) -> impl Iterator<Item = Grant> {
    shares.iter().flat_map(|(device, Replicas { total, indices, limits })| {
        indices.iter().map(|index| Grant {
            device: device.clone(),
            share: Some(Share { limits: *limits, ..Share::of_replica(*index, *total) }),
            ..Grant::default()
        })
    })
}

impl Replicas {
    /// The replicas of a device that [`with_shares`] stored in a pod's record, if there are any.
    pub fn in_record(pod: &Record, device: &str) -> Option<Self> {
        let grants = pod.grants.iter().filter(|grant| grant.device == device);
        let shares: Vec<_> = grants.filter_map(|grant| grant.share.as_ref()).collect();
        Some(Self {
            total: shares.first()?.total.try_into().ok()?,
            indices: shares.iter().map(|share| share.replica).collect::<Option<_>>()?,
            limits: shares.first()?.limits,
        })
    }
}

#[cfg(test)]
mod tests {
    use polydra_model::Listing;

    use super::*;

    fn of_a(indices: &[u32], total: u32) -> Shares {
        let limits = Limits { compute: polydra_model::Limit::PerProcess, ..Limits::default() };
        [("a".into(), Replicas { total, indices: indices.iter().copied().collect(), limits })]
            .into()
    }

    #[test]
    fn only_shares_multiply_ids() {
        let listing = Some(Listing { resource: "acme.com/chip".into(), id: "x".into() });
        let device =
            |sharing| Device { sharing, listing: listing.clone(), ..Device::new("a", "0") };
        let shared = device(Some(SharingPolicy::ByShares(2)));
        assert_eq!(ids(&shared), [("x::0".into(), Some(0)), ("x::1".into(), Some(1))]);
        assert_eq!(ids(&device(Some(SharingPolicy::ByMemory))), [("x".into(), None)]);
        let indices = ["x::7", "x", "y::0", "x::"].map(|id| index(id, &shared));
        assert_eq!(indices, [Some(7), None, None, None]);
    }

    #[test]
    fn a_response_is_named_by_its_replicas_and_their_total() {
        let devices = ["b".to_owned(), "a".to_owned()];
        assert_eq!(
            response_record(&devices, &Shares::new()),
            Record::of_allocate_response(&devices)
        );
        let all = [Shares::new(), of_a(&[0], 4), of_a(&[1], 4), of_a(&[0], 2), of_a(&[0, 1], 4)];
        let uids =
            BTreeSet::from_iter(all.iter().map(|shares| response_record(&devices, shares).uid));
        assert_eq!(uids.len(), all.len());

        let grants = response_record(&devices, &of_a(&[1, 3], 4)).grants;
        assert_eq!(
            Vec::from_iter(grants.iter().map(Grant::allocated_name)),
            ["b", "a--r1", "a--r3"]
        );
    }

    #[test]
    fn a_pods_record_keeps_its_replicas() {
        let whole = Record::of_pod("u", "team", "pod", &["a".into(), "b".into()].into());
        assert_eq!(with_shares(whole.clone(), &Shares::new()), whole);
        let record = with_shares(whole, &of_a(&[1, 3], 4));
        assert_eq!(Replicas::in_record(&record, "a").as_ref(), of_a(&[1, 3], 4).get("a"));
        assert_eq!((Replicas::in_record(&record, "b"), record.holds("b")), (None, true));
    }
}
