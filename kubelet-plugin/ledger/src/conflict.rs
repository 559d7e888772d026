//! Decides whether a holder may have its devices beside the other holders.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::Enforceable;
use polydra_model::{Limit, Share, physical_name};

use crate::holder::HolderId;
use crate::record::{Grant, Record};
use crate::slots::Slots;

/// Gives the slots of its hardware that a device takes, which is none unless it is a partition made
/// on demand. Gives `None` for a device that does not exist in the present partitioning.
pub type SlotsOf<'a> = &'a dyn Fn(&str) -> Option<Slots>;

/// How another holder stands in the way of a device.
///
/// The message reaches the events of a tenant's pod. So `holder` names the other holder only if it
/// is in the same namespace, and otherwise gives its UID.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    /// Another holder has the same device, and the two do not both have shares of it.
    #[error("device {device} is still held by {holder}; it is free once that pod has ended")]
    Held {
        /// The device that was asked for.
        device: String,
        /// A description of the other holder.
        holder: String,
    },
    /// Another holder has a device of the same hardware that has ceased to exist.
    #[error(
        "device {device} may overlap {former} of an earlier partitioning, which {holder} still \
         holds"
    )]
    Overlaps {
        /// The device that was asked for.
        device: String,
        /// The other holder's device.
        former: String,
        /// A description of the other holder.
        holder: String,
    },
    /// Another holder has a device that takes some of the same slots.
    #[error(
        "device {device} overlaps {held}, which {holder} still holds; it is free once that pod \
         has ended"
    )]
    Covers {
        /// The device that was asked for.
        device: String,
        /// The other holder's device.
        held: String,
        /// A description of the other holder.
        holder: String,
    },
    /// The shares would add up to more than the device.
    #[error(
        "device {device} has no room for this share, and can give at most {room} until another \
         holder has ended"
    )]
    Full {
        /// The device that was asked for.
        device: String,
        /// A description of the largest share that would fit.
        room: String,
    },
    /// One of two holders requires a limit on all shares of the device, and the other has none.
    #[error(
        "{holder} has device {device} too, and one of the two requires {resource} to be enforced \
         where the other has no such limit; it can be had once that pod has ended"
    )]
    Unlimited {
        /// The device that was asked for.
        device: String,
        /// A description of the other holder.
        holder: String,
        /// What must be enforced.
        resource: Enforceable,
    },
    /// Another holder has the same hardware with different device-wide settings.
    #[error(
        "{holder} has device {device} too, with other settings for it; all holders must have the \
         same"
    )]
    Settings {
        /// The device that was asked for.
        device: String,
        /// A description of the other holder.
        holder: String,
    },
    /// A holder of another job has the same channel.
    #[error(
        "channel {number} is still held by {holder}, of another job; it is free once that pod has \
         ended"
    )]
    Channel {
        /// The channel's number.
        number: u32,
        /// A description of the other holder.
        holder: String,
    },
}

/// Checks `wanted` against all `records`, which may include the same holder's earlier one.
pub fn check(
    wanted: &Record,
    records: &BTreeMap<String, Record>,
    slots_of: SlotsOf,
) -> Result<(), Conflict> {
    let earlier = records.get(&wanted.uid);
    let others = || records.values().filter(|other| other.uid != wanted.uid);
    for device in wanted.held() {
        // A holder keeps what it has already, so that its pod can start again.
        let is_new = !earlier.is_some_and(|earlier| earlier.holds(device));
        for other in others() {
            check_same_device(device, wanted, other)?;
            if is_new {
                check_overlap(device, wanted, other, slots_of)?;
                check_enforcement(device, wanted, other)?;
            }
        }
        let has_these_shares =
            earlier.is_some_and(|earlier| earlier.shares(device) == wanted.shares(device));
        if !has_these_shares {
            let held = Vec::from_iter(others().filter_map(|other| other.shares(device)).flatten());
            check_room(device, &wanted.shares(device).unwrap_or_default(), &held)?;
        }
    }
    others().try_for_each(|other| check_channels(wanted, other))?;
    others().try_for_each(|other| check_settings(wanted, other))
}

/// The controller gives a channel out again once its claims have gone, but a pod that was deleted
/// by force may still run.
fn check_channels(wanted: &Record, other: &Record) -> Result<(), Conflict> {
    for asked in wanted.channels().map(|(_, granted)| &granted.channel) {
        let mut held = other.channels().map(|(_, granted)| &granted.channel);
        if held.any(|held| held.number == asked.number && held.job != asked.job) {
            return Err(Conflict::Channel {
                number: asked.number,
                holder: describe(other, wanted),
            });
        }
    }
    Ok(())
}

fn check_room(device: &str, asked: &[&Share], held: &[&Share]) -> Result<(), Conflict> {
    match asked.first() {
        Some(first) if Share::exceed_a_device(held.iter().chain(asked).copied()) => {
            let room = first.unit.describe(first.room_beside(held));
            Err(Conflict::Full { device: device.into(), room })
        }
        _ => Ok(()),
    }
}

/// A limit protects a holder's neighbours. So a holder that requires one needs it on their shares,
/// whichever of them came first.
fn check_enforcement(device: &str, wanted: &Record, other: &Record) -> Result<(), Conflict> {
    for (requiring, neighbour) in [(wanted, other), (other, wanted)] {
        let on_device = requiring.holding().filter(|grant| grant.device == device);
        let shares = neighbour.shares(device).unwrap_or_default();
        let is_lacking = |resource: &&Enforceable| {
            shares.iter().any(|share| !resource.is_enforced_by(share.limits))
        };
        if let Some(&resource) = on_device.flat_map(|grant| &grant.config.enforced).find(is_lacking)
        {
            let holder = describe(other, wanted);
            return Err(Conflict::Unlimited { device: device.into(), holder, resource });
        }
    }
    Ok(())
}

fn check_same_device(device: &str, wanted: &Record, other: &Record) -> Result<(), Conflict> {
    // The kubelet gives a device plugin's ID again to a pod's next container, and to the next pod.
    let is_repeat = !wanted.is_claim() && !other.is_claim();
    let is_shared = wanted.shares(device).is_some()
        && other.shares(device).is_some()
        && !has_same_compute_units(device, wanted, other);
    if other.holds(device) && !is_repeat && !is_shared {
        return Err(Conflict::Held { device: device.into(), holder: describe(other, wanted) });
    }
    Ok(())
}

/// A held device that has ceased to exist may overlap any part of the same hardware, since its
/// container keeps its device nodes.
fn check_overlap(
    device: &str,
    wanted: &Record,
    other: &Record,
    slots_of: SlotsOf,
) -> Result<(), Conflict> {
    let whole = physical_name(device);
    for held in other.held().filter(|held| *held != device && physical_name(held) == whole) {
        let (device, held, holder) = (device.to_owned(), held.clone(), describe(other, wanted));
        let Some(held_slots) = slots_of(&held) else {
            return Err(Conflict::Overlaps { device, former: held, holder });
        };
        let wanted_slots = slots_of(&device).unwrap_or_default();
        let is_on_demand = !wanted_slots.is_empty() || !held_slots.is_empty();
        let is_either_whole = device == whole || held == whole;
        if wanted_slots.overlaps(&held_slots) || (is_on_demand && is_either_whole) {
            return Err(Conflict::Covers { device, held, holder });
        }
    }
    Ok(())
}

/// A setting of the physical device reaches every holder, so all must have asked for the same.
fn check_settings(wanted: &Record, other: &Record) -> Result<(), Conflict> {
    if other.requests_unknown {
        return Ok(());
    }
    for asked in wanted.holding() {
        let whole = physical_name(&asked.device);
        let mut beside = other.holding().filter(|held| physical_name(&held.device) == whole);
        let differs =
            |held: &Grant| held.device_wide != asked.device_wide || compute_differs(held, asked);
        if beside.any(differs) {
            let (device, holder) = (asked.device.clone(), describe(other, wanted));
            return Err(Conflict::Settings { device, holder });
        }
    }
    Ok(())
}

/// A limit on compute divides a device among all its holders, so they must agree on the division.
fn compute_differs(held: &Grant, asked: &Grant) -> bool {
    let division = |grant: &Grant| {
        let share = grant.share.as_ref().filter(|share| share.limits.compute != Limit::None)?;
        Some((share.limits.compute, share.total))
    };
    held.device == asked.device && division(held) != division(asked)
}

/// With a limit on compute, a replica stands for particular compute units. The scheduler gives it
/// out again as soon as its pod is deleted by force.
fn has_same_compute_units(device: &str, wanted: &Record, other: &Record) -> bool {
    let limited = |record: &Record| -> BTreeSet<u32> {
        let shares = record.shares(device).into_iter().flatten();
        let shares = shares.filter(|share| share.limits.compute != Limit::None);
        shares.filter_map(|share| share.replica).collect()
    };
    !limited(wanted).is_disjoint(&limited(other))
}

/// Describes a holder to the tenant of `reader`, who must not learn another tenant's names.
fn describe(holder: &Record, reader: &Record) -> String {
    let (kind, uid) = match holder.holder() {
        HolderId::Claim { uid } => ("claim", uid),
        HolderId::Pod { uid } => ("pod", uid),
        HolderId::AllocateResponse { .. } => return "a pod of the device plugin".into(),
    };
    if holder.namespace == reader.namespace && !reader.namespace.is_empty() {
        format!("{kind} {} (UID {uid})", holder.name)
    } else {
        format!("{kind} UID {uid}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_is_named_only_to_its_own_namespace() {
        for (uid, namespace, reader_namespace, expected) in [
            ("u", "team", "team", "claim name (UID u)"),
            ("u", "team", "other", "claim UID u"),
            ("u", "", "", "claim UID u"),
            ("pod-u", "team", "team", "pod name (UID u)"),
            ("pod-u", "team", "other", "pod UID u"),
            ("plugin-1eb7", "", "team", "a pod of the device plugin"),
        ] {
            let holder = Record::new(uid, namespace, "name", Vec::new());
            let reader = Record::new("reader", reader_namespace, "reader", Vec::new());
            assert_eq!(describe(&holder, &reader), expected);
        }
    }
}
