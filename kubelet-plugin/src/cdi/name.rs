//! CDI device names. They carry the claim's UID, because runtimes cache by name, and say how each
//! device is held, so that a lost ledger can be rebuilt from them. The kubelet stores them too, so
//! their form can never change. They start with a letter, as CDI 0.3.0 demands.

use crate::ledger::Grant;

pub const KIND: &str = "polydra.dev/device";

pub const VARIABLE_PREFIX: &str = "POLYDRA_DEVICE_";

/// A variable for each device, because a list would be overwritten by a second claim.
pub fn variable(device: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", device.to_uppercase().replace('-', "_"))
}

pub fn of_grant(uid: &str, grant: &Grant) -> String {
    format!("claim_{uid}_{}{}", grant.device, if grant.admin_access { "_admin" } else { "" })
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
    let (device, admin_access) = match name.split('_').collect::<Vec<_>>()[..] {
        ["claim", _, device] => (device, false),
        ["claim", _, device, "admin"] => (device, true),
        _ => return None,
    };
    Some(Grant { device: device.to_owned(), admin_access, ..Grant::default() })
}
