//! Refuses a container whose variables would not describe all of its devices.
//!
//! Each claim is prepared alone, and the runtime lets a later claim's variable replace an earlier
//! one's. Only a hook sees all of a container's claims. It cannot change a variable, so it refuses.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use polydra_model::{DEVICE_VARIABLE_PREFIX, HookCall, Scope, Variables, is_of_family};

use crate::container::Container;

/// Checks one claim's variables against all of the container's devices and claims.
pub fn check(container: &Container, expected: &Variables) -> Result<()> {
    let Variables { claim, family, .. } = expected;
    let device_of_variable = |name: &str| {
        Some(name.strip_prefix(DEVICE_VARIABLE_PREFIX)?.to_lowercase().replace('_', "-"))
    };
    let mut held: BTreeSet<_> =
        container.env().filter_map(|(name, _)| device_of_variable(name)).collect();
    held.retain(|device| is_of_family(device, family));
    let of_all_claims: Vec<Variables> = (container.arguments_of(HookCall::CHECK_VARIABLES))
        .filter_map(|json| serde_json::from_str(json).ok())
        .collect();

    for (name, value) in &expected.values {
        let agreeing = of_all_claims.iter().filter(|other| other.values.get(name) == Some(value));
        let described: BTreeSet<_> = agreeing.flat_map(|other| other.devices.clone()).collect();
        match &expected.scope {
            Scope::Set if !expected.devices.is_subset(&held) => bail!(
                "{name} lists every {family} device of claim {claim}, and this container lacks \
                 {}; give it the whole claim, or give each container a claim of its own",
                list(expected.devices.difference(&held))
            ),
            Scope::Set if held != expected.devices => bail!(
                "{name} lists only the {family} devices of claim {claim}, and this container also \
                 has {}; ask for all of them in one claim",
                list(held.difference(&expected.devices))
            ),
            Scope::Process if !held.is_subset(&described) => bail!(
                "claim {claim} sets {name}={value} for the whole container, which does not suit \
                 its {}; ask for the same of each {family} device, or use two containers",
                list(held.difference(&described))
            ),
            _ => {}
        }
        let in_effect =
            container.env().rfind(|(variable, _)| variable == name).map(|(_, value)| value);
        if in_effect != Some(value) {
            bail!(
                "claim {claim} needs {name}={value}, and another claim of this container sets it \
                 to {:?}; use one claim, or two containers",
                in_effect.unwrap_or_default()
            );
        }
    }
    Ok(())
}

fn list<'a>(devices: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(devices.map(String::as_str)).join(", ")
}
