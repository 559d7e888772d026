//! CDI device names. They carry the claim's UID, because runtimes cache by name, and say how each
//! device is held, so that a lost ledger can be rebuilt from them. The kubelet stores them too, so
//! their form can never change. They start with a letter, as CDI 0.3.0 demands.

use std::collections::BTreeSet;

use polydra_model::{Share, Unit};

use crate::ledger::{Grant, Record};

pub const KIND: &str = "polydra.dev/device";

pub const VARIABLE_PREFIX: &str = polydra_model::DEVICE_VARIABLE_PREFIX;

/// A variable for each device, because a list would be overwritten by a second claim.
pub fn variable(device: &str) -> String {
    variable_of(VARIABLE_PREFIX, device)
}

pub fn variable_of(prefix: &str, device: &str) -> String {
    format!("{prefix}{}", device.to_uppercase().replace('-', "_"))
}

pub fn of_grant(uid: &str, grant: &Grant) -> String {
    let how = match &grant.share {
        _ if grant.admin_access => "_admin".into(),
        Some(Share { replica: Some(index), total, .. }) => format!("_replica_{index}_{total}"),
        Some(Share { unit, amount, total, .. }) => {
            format!(
                "_{}_{amount}_{total}_{}",
                unit.as_str(),
                grant.share_id.as_deref().unwrap_or("0")
            )
        }
        None => String::new(),
    };
    format!("claim_{uid}_{}{how}", grant.device)
}

/// The name by which the kubelet knows each of a record's grants, in their order.
pub fn of_grants(record: &Record) -> Vec<String> {
    let Record { uid, grants, first_grants, .. } = record;
    kept(uid, grants, first_grants)
        .unwrap_or_else(|| grants.iter().map(|grant| of_grant(uid, grant)).collect())
}

/// The names of a claim's `first` grants, each now for a grant of the same request and family.
/// `None` unless they pair up.
pub fn kept(uid: &str, grants: &[Grant], first: &[Grant]) -> Option<Vec<String>> {
    fn place(grant: &Grant) -> (&str, Option<&str>) {
        (&grant.request, grant.device.split('-').next())
    }
    let mut unpaired = Vec::from_iter(first);
    let mut pair = |grant| {
        let index = unpaired.iter().position(|earlier| place(earlier) == place(grant))?;
        Some(of_grant(uid, unpaired.remove(index)))
    };
    let names: Vec<_> = grants.iter().map(&mut pair).collect::<Option<_>>()?;
    (unpaired.is_empty() && BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}

/// What all of a family's devices in the claim need. It is a device of its own, not the spec's
/// common edits, so that it reaches only the containers that have one of them.
pub fn of_family(uid: &str, family: &str) -> String {
    format!("claim_{uid}_{family}_shared")
}

pub fn qualified(name: &str) -> String {
    format!("{KIND}={name}")
}

/// What a name, qualified or not, says is held.
pub fn to_grant(name: &str) -> Option<Grant> {
    let name = name.rsplit('=').next()?;
    let words: Vec<_> = name.split('_').collect();
    let ["claim", _, device, ref how @ ..] = words[..] else { return None };
    let grant = Grant { device: device.to_owned(), ..Grant::default() };
    Some(match *how {
        [] => grant,
        ["admin"] => Grant { admin_access: true, ..grant },
        ["replica", index, total] => Grant {
            share: Some(Share::of_replica(index.parse().ok()?, total.parse().ok()?)),
            ..grant
        },
        [unit, amount, total, id] => {
            let unit = [Unit::Memory, Unit::Shares].into_iter().find(|own| own.as_str() == unit)?;
            let share = Share {
                unit,
                amount: amount.parse().ok()?,
                total: total.parse().ok()?,
                replica: None,
            };
            Grant { share: Some(share), share_id: Some(id.to_owned()), ..grant }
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
        let names = |now: &[(&str, &str)]| kept("u", &grants(now), &first);
        assert_eq!(
            names(&[("b", "gpu-1"), ("a", "gpu-3")]).unwrap(),
            ["claim_u_gpu-2", "claim_u_gpu-1"]
        );
        assert_eq!(names(&[("a", "gpu-1")]), None);
        assert_eq!(names(&[("a", "gpu-1"), ("a", "gpu-3"), ("b", "gpu-2")]), None);
        assert_eq!(names(&[("a", "npu-1"), ("b", "gpu-2")]), None);
    }
}
