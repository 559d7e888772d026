//! The edits that hold a container to the shares of one request.

use std::path::Path;

use polydra_ledger::{Grant, Record};
use polydra_model::{
    Device, Edits, Family, HeldShares, Host, HostError, Limit, MemoryLimit, MemoryShare, Share,
};

/// The limit on the memory of the grant's device. `sum` is what the grant's request has of it.
///
/// A share that is the whole device has no neighbour to protect.
pub fn of_memory(
    sockets: &Path,
    record: &Record,
    grant: &Grant,
    device: &Device,
    sum: &Share,
) -> Result<Option<MemoryLimit>, HostError> {
    if sum.limits.memory != Limit::Enforced || sum.amount >= sum.total {
        return Ok(None);
    }
    let unknown = || HostError::new("the size of its memory is no longer known");
    let share = MemoryShare {
        holder: record.uid.clone(),
        request: grant.request.clone(),
        device: device.name.clone(),
        bytes: sum.of_memory(device.memory.bytes.ok_or_else(unknown)?),
    };
    Ok(Some(MemoryLimit { sockets: sockets.into(), share }))
}

/// The family's edits for one request's grants, or `None` if no limit on compute is among them.
pub fn of_compute<'a>(
    host: &Host,
    family: &dyn Family,
    granted: impl Iterator<Item = (&'a Grant, &'a Device)>,
) -> Result<Option<Edits>, HostError> {
    let mut held = Vec::<HeldShares>::new();
    for (grant, device) in granted {
        let share = grant.share.as_ref().filter(|_| !grant.admin_access);
        match held.iter_mut().find(|held| held.device.name == device.name) {
            Some(held) => held.shares.extend(share),
            None => held.push(HeldShares { device, shares: Vec::from_iter(share) }),
        }
    }
    let mut shares = held.iter().flat_map(|held| &held.shares);
    let is_limited = shares.any(|share| share.limits.compute != Limit::None);
    let sharing = family.sharing().filter(|_| is_limited);
    sharing.map(|sharing| sharing.compute_edits(host, &held)).transpose()
}
