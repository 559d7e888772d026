//! The names of CDI devices, such as `claim_UID_gpu-0_admin`.
//!
//! A name contains the holder's UID, because runtimes cache devices by name. It also says how the
//! device is held, so that a lost record can be rebuilt from it. It starts with a letter, as CDI
//! 0.3.0 demands. The kubelet stores these names, so their form can never change.

use std::collections::BTreeSet;

use polydra_model::{Share, Unit};

use crate::record::{Grant, Record};

/// The `kind` of our CDI specs.
pub const KIND: &str = "polydra.dev/device";

/// The name that describes this grant of the holder with this UID.
pub fn of_grant(uid: &str, grant: &Grant) -> String {
    let suffix = match &grant.share {
        _ if grant.admin_access => "_admin".into(),
        Some(Share { replica: Some(index), total, .. }) => format!("_replica_{index}_{total}"),
        Some(Share { unit, amount, total, .. }) => {
            let share_id = grant.share_id.as_deref().unwrap_or("0");
            format!("_{}_{amount}_{total}_{share_id}", unit.as_str())
        }
        None => String::new(),
    };
    format!("claim_{uid}_{}{suffix}", grant.device)
}

/// The name by which the kubelet knows each of a record's grants, in the order of the grants.
pub fn of_grants(record: &Record) -> Vec<String> {
    let Record { uid, grants, first_grants, .. } = record;
    reused(uid, grants, first_grants)
        .unwrap_or_else(|| grants.iter().map(|grant| of_grant(uid, grant)).collect())
}

/// Names the `grants` of a claim that was allocated anew with the names of its `first_grants`,
/// which the kubelet still passes to the runtime.
///
/// Each name goes to a grant of the same request and family. Returns `None` unless the two lists
/// pair up one to one.
pub fn reused(uid: &str, grants: &[Grant], first_grants: &[Grant]) -> Option<Vec<String>> {
    fn family(grant: &Grant) -> Option<&str> {
        grant.device.split('-').next()
    }
    let mut unpaired = Vec::from_iter(first_grants);
    let pair = |grant: &Grant| {
        let fits =
            |first: &&Grant| first.request == grant.request && family(first) == family(grant);
        let index = unpaired.iter().position(fits)?;
        Some(of_grant(uid, unpaired.remove(index)))
    };
    let names: Vec<_> = grants.iter().map(pair).collect::<Option<_>>()?;
    (unpaired.is_empty() && BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}

/// The name of the edits that all of a holder's devices of one family need. They are a CDI device,
/// and not the spec's common edits, so that they reach only containers that have such a device.
pub fn of_family(uid: &str, family: &str) -> String {
    format!("claim_{uid}_{family}_shared")
}

/// The name with its kind, as the kubelet passes it to the runtime.
pub fn qualified(name: &str) -> String {
    format!("{KIND}={name}")
}

/// What a name, qualified or not, says is held. `None` if it is not the name of a grant.
pub fn to_grant(name: &str) -> Option<Grant> {
    let name = name.rsplit('=').next()?;
    let fields: Vec<_> = name.split('_').collect();
    let ["claim", _, device, ref suffix @ ..] = fields[..] else { return None };
    let grant = Grant { device: device.to_owned(), ..Grant::default() };
    Some(match *suffix {
        [] => grant,
        ["admin"] => Grant { admin_access: true, ..grant },
        ["replica", index, total] => Grant {
            share: Some(Share::of_replica(index.parse().ok()?, total.parse().ok()?)),
            ..grant
        },
        [unit_name, amount, total, share_id] => {
            let mut units = [Unit::Memory, Unit::Shares].into_iter();
            let unit = units.find(|unit| unit.as_str() == unit_name)?;
            let share = Share::new(unit, amount.parse().ok()?, total.parse().ok()?);
            Grant { share: Some(share), share_id: Some(share_id.to_owned()), ..grant }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(pairs: &[(&str, &str)]) -> Vec<Grant> {
        let grant = |(request, device): &(&str, &str)| Grant {
            request: (*request).into(),
            device: (*device).into(),
            ..Grant::default()
        };
        pairs.iter().map(grant).collect()
    }

    #[test]
    fn first_names_are_kept_only_for_as_many_devices_of_the_same_request_and_family() {
        let first = grants(&[("a", "gpu-1"), ("b", "gpu-2")]);
        let names = |now: &[(&str, &str)]| reused("u", &grants(now), &first);
        assert_eq!(
            names(&[("b", "gpu-1"), ("a", "gpu-3")]).unwrap(),
            ["claim_u_gpu-2", "claim_u_gpu-1"]
        );
        assert_eq!(names(&[("a", "gpu-1")]), None);
        assert_eq!(names(&[("a", "gpu-1"), ("a", "gpu-3"), ("b", "gpu-2")]), None);
        assert_eq!(names(&[("a", "npu-1"), ("b", "gpu-2")]), None);
    }
}
