//! Which devices are shared, and how.

use polydra_families::Families;
use polydra_model::{
    Device, Discovery, Family, Problem, SharingOptions, SharingPolicy, physical_name, replica_name,
};
use serde::Deserialize;

use crate::matcher::{self, Matcher};

/// Each may have to be published as a device of its own.
const MOST_SHARES: u32 = 256;
const LONGEST_NAME: usize = 63;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Written {
    devices: Option<matcher::Written>,
    by: By,
    shares: Option<u32>,
    pack: Option<bool>,
    #[serde(default)]
    trust_claims: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum By {
    Memory,
    Shares,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharingRule {
    pub devices: Matcher,
    sharing: SharingPolicy,
    options: SharingOptions,
}

impl SharingRule {
    /// The error goes on from the rule's path.
    pub fn new(written: Written, families: &Families) -> Result<Self, String> {
        let sharing = match (written.by, written.shares) {
            (By::Memory, None) => SharingPolicy::ByMemory,
            (By::Memory, Some(_)) => return Err(".shares: only with `by: shares`".into()),
            (By::Shares, Some(count @ 2..=MOST_SHARES)) => SharingPolicy::ByShares(count),
            (By::Shares, _) => {
                return Err(format!(".shares: expected a number from 2 to {MOST_SHARES}"));
            }
        };
        if sharing == SharingPolicy::ByMemory && written.pack.is_some() {
            return Err(".pack: only with `by: shares`; `by: memory` always packs".into());
        }
        let options = SharingOptions {
            pack: written.pack.unwrap_or(false),
            trust_claims: written.trust_claims,
        };
        Ok(Self { devices: Matcher::of_rule(written.devices, families)?, sharing, options })
    }
}

/// A device that cannot be shared as asked stays exclusive, and is named in a problem.
pub fn assign(rules: &[SharingRule], family: &dyn Family, found: &mut Discovery) {
    let Discovery { devices, on_demand, problems, .. } = &mut *found;
    for device in devices.iter_mut().filter(|device| !device.only_in_parts) {
        let rule = rules.iter().find(|rule| rule.devices.matches(device));
        let Some(sharing) =
            rule.map(|rule| rule.sharing).or_else(|| family.sharing()?.default_policy(device))
        else {
            continue;
        };
        // The scheduler miscounts the counters of a shared device.
        let has_parts =
            on_demand.iter().any(|part| physical_name(&part.name) == physical_name(&device.name));
        let refusal = family
            .sharing()
            .and_then(|sharing| sharing.refuse_sharing(device))
            .map(|refusal| refusal.to_string())
            .or(has_parts.then(|| {
                "it has parts on demand; choose those, or a fixed layout and sharing".into()
            }))
            .or_else(|| refuse_terms(device, sharing));
        match refusal {
            Some(cause) => {
                problems.push(Problem::of_device(device, format!("not shared: {cause}")))
            }
            None => {
                (device.sharing, device.shared) = (Some(sharing), true);
                device.sharing_options = rule.map(|rule| rule.options).unwrap_or_default();
            }
        }
    }
    if let Some(sharing) = family.sharing() {
        sharing.on_shared(found);
    }
}

fn refuse_terms(device: &Device, sharing: SharingPolicy) -> Option<String> {
    match sharing {
        SharingPolicy::ByMemory if device.memory.bytes.is_none() => {
            Some("its memory is not known; use `by: shares`".into())
        }
        SharingPolicy::ByShares(count) if !(2..=MOST_SHARES).contains(&count) => {
            Some(format!("it can have 2 to {MOST_SHARES} shares, not {count}"))
        }
        SharingPolicy::ByShares(count)
            if replica_name(&device.name, count - 1).len() > LONGEST_NAME =>
        {
            Some("its name is too long to number its shares".into())
        }
        SharingPolicy::ByMemory | SharingPolicy::ByShares(_) => None,
    }
}
