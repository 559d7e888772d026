//! The rules under `sharing`, which say which devices are shared, and how.

use polydra_families::Families;
use polydra_model::{
    Device, Discovery, Family, Limit, Problem, SharingOptions, SharingPolicy, Unsupported,
    WantedLimits, physical_name, replica_name,
};
use serde::Deserialize;

use crate::field_error::FieldError;
use crate::matcher::{self, Matcher};

/// Shares are limited because each may have to be published as a device of its own.
const MAX_SHARES: u32 = 256;
/// A device's name in a ResourceSlice is a DNS label.
const MAX_NAME_LENGTH: usize = 63;

const NO_MEMORY_LIMIT: &str = "shared with no limit on memory: that needs cgroup v2, and a driver \
                               that has such limits for this device";

/// A rule as the admin wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Written {
    devices: Option<matcher::Written>,
    by: By,
    shares: Option<u32>,
    pack: Option<bool>,
    #[serde(default)]
    trust_claims: bool,
    limit_memory: Option<bool>,
    #[serde(default)]
    limit_compute: bool,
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
    pub limits: WantedLimits,
    /// Whether the admin asked for the limit on memory by name, and so expects to hear of a lack.
    insists_on_memory: bool,
}

impl SharingRule {
    pub fn new(written: Written, families: &Families) -> Result<Self, FieldError> {
        let sharing = match (written.by, written.shares) {
            (By::Memory, None) => SharingPolicy::ByMemory,
            (By::Memory, Some(_)) => {
                return Err(FieldError::at("shares", "only with `by: shares`"));
            }
            (By::Shares, Some(count @ 2..=MAX_SHARES)) => SharingPolicy::ByShares(count),
            (By::Shares, _) => {
                let message = format!("expected a number from 2 to {MAX_SHARES}");
                return Err(FieldError::at("shares", message));
            }
        };
        if sharing == SharingPolicy::ByMemory && written.pack.is_some() {
            return Err(FieldError::at(
                "pack",
                "only with `by: shares`; `by: memory` always packs",
            ));
        }
        if sharing == SharingPolicy::ByMemory && written.limit_compute {
            let message = "only with `by: shares`, which divides a device equally";
            return Err(FieldError::at("limitCompute", message));
        }
        let memory = written.limit_memory.unwrap_or(true);
        let limits = WantedLimits { memory, compute: written.limit_compute };
        let options = SharingOptions {
            pack: written.pack.unwrap_or(false),
            trust_claims: written.trust_claims,
        };
        let devices = Matcher::of_rule(written.devices, families)?;
        let insists_on_memory = written.limit_memory == Some(true);
        Ok(Self { devices, sharing, options, limits, insists_on_memory })
    }
}

/// Shares each device as its first matching rule says, or else as its family's own settings do. A
/// device that cannot be shared in that way stays exclusive, and is named in a problem.
pub fn assign(rules: &[SharingRule], family: &dyn Family, found: &mut Discovery) {
    let Discovery { devices, on_demand, problems, .. } = &mut *found;
    for device in devices.iter_mut().filter(|device| !device.only_in_parts) {
        let rule = rules.iter().find(|rule| rule.devices.matches(device));
        let Some(sharing) =
            rule.map(|rule| rule.sharing).or_else(|| family.sharing()?.default_policy(device))
        else {
            continue;
        };
        match check_shareable(family, device, sharing, on_demand) {
            Err(cause) => problems.push(Problem::of_device(device, format!("not shared: {cause}"))),
            Ok(()) => {
                (device.sharing, device.shared) = (Some(sharing), true);
                device.sharing_options = rule.map(|rule| rule.options).unwrap_or_default();
                let of_family = || Some(family.sharing()?.default_limits(device));
                let wanted = rule.map(|rule| rule.limits).or_else(of_family).unwrap_or_default();
                if rule.is_some_and(|rule| rule.insists_on_memory) && !device.can_limit_memory {
                    problems.push(Problem::of_device(device, NO_MEMORY_LIMIT));
                }
                if let Err(cause) = set_limits(family, device, wanted) {
                    let message = format!("shared with no limit on compute: {cause}");
                    problems.push(Problem::of_device(device, message));
                }
            }
        }
    }
    if let Some(support) = family.sharing() {
        support.on_shared(found);
    }
}

/// Gives a shared device those of the wanted limits that it can have. Fails if a limit on compute
/// is not among them.
fn set_limits(
    family: &dyn Family,
    device: &mut Device,
    wanted: WantedLimits,
) -> Result<(), Unsupported> {
    if wanted.memory && device.can_limit_memory {
        device.limits.memory = Limit::Enforced;
    }
    if let Some(SharingPolicy::ByShares(count)) = device.sharing.filter(|_| wanted.compute) {
        let support = family.sharing().unwrap_or(&Accounted);
        device.limits.compute = support.compute_limit(device, count)?;
        if wanted.memory && !device.can_limit_memory {
            device.limits.memory = support.memory_limit_with_compute();
        }
    }
    Ok(())
}

/// Stands for a family that takes no part in sharing.
struct Accounted;

impl polydra_model::Sharing for Accounted {}

/// Why a device cannot be shared as it was asked to be.
#[derive(Debug, thiserror::Error)]
enum NotShareable {
    #[error("{0}")]
    Unsupported(polydra_model::Unsupported),
    /// The scheduler miscounts the counters of a shared device.
    #[error("it has parts on demand; choose those, or a fixed layout and sharing")]
    HasPartsOnDemand,
    #[error("its memory is not known; use `by: shares`")]
    UnknownMemory,
    #[error("it can have 2 to {MAX_SHARES} shares, not {0}")]
    ShareCount(u32),
    #[error("its name is too long to number its shares")]
    NameTooLong,
}

fn check_shareable(
    family: &dyn Family,
    device: &Device,
    sharing: SharingPolicy,
    on_demand: &[Device],
) -> Result<(), NotShareable> {
    if let Some(cause) = family.sharing().and_then(|support| support.refuse_sharing(device)) {
        return Err(NotShareable::Unsupported(cause));
    }
    if on_demand.iter().any(|part| physical_name(&part.name) == physical_name(&device.name)) {
        return Err(NotShareable::HasPartsOnDemand);
    }
    match sharing {
        SharingPolicy::ByMemory if device.memory.bytes.is_none() => {
            Err(NotShareable::UnknownMemory)
        }
        SharingPolicy::ByShares(count) if !(2..=MAX_SHARES).contains(&count) => {
            Err(NotShareable::ShareCount(count))
        }
        SharingPolicy::ByShares(count)
            if replica_name(&device.name, count - 1).len() > MAX_NAME_LENGTH =>
        {
            Err(NotShareable::NameTooLong)
        }
        SharingPolicy::ByMemory | SharingPolicy::ByShares(_) => Ok(()),
    }
}
