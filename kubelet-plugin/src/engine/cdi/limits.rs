//! The edits that hold a container to the shares of one request.

use polydra_ledger::{Grant, Record};
use polydra_model::{
    Device, Edits, Family, HeldShares, Host, HostError, Limit, MemoryLimit, MemoryShare, Share,
};

use crate::engine::limits::Paths;

/// What the hook is to ask for the grant's device. `sum` is the share that the grant's request has.
///
/// A share that is the whole device has no neighbour to protect.
pub fn of_memory(
    host: &Host,
    paths: &Paths,
    record: &Record,
    (grant, device): (&Grant, &Device),
    sum: Option<Share>,
) -> Result<Option<MemoryLimit>, HostError> {
    let unknown = || HostError::new("the size of its memory is no longer known");
    let is_limited = |sum: &Share| sum.limits.memory == Limit::Enforced && sum.amount < sum.total;
    let bytes = match sum.filter(is_limited) {
        Some(sum) => sum.of_memory(device.memory.bytes.ok_or_else(unknown)?),
        None if grant.admin_access || !device.can_limit_memory => return Ok(None),
        None if paths.may_linger(host, &device.name) => MemoryShare::UNLIMITED,
        None => return Ok(None),
    };
    let (holder, request) = (record.uid.clone(), grant.request.clone());
    let share = MemoryShare { holder, request, device: device.name.clone(), bytes };
    Ok(Some(MemoryLimit { sockets: paths.sockets.clone(), share }))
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
