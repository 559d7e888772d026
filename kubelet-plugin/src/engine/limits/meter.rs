//! Reads how much of a device's memory each holder of a limited share uses.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use polydra_api::node_status::ShareTelemetry;
use polydra_ledger::HolderKind;
use polydra_model::{Cgroup, Device, Family, Host, MemoryShare, MemoryUse};

use super::account::{Account, Container};
use super::paths::Paths;

/// A reader of the accounts. It changes nothing, and never makes a container wait.
pub struct Meter {
    accounts: PathBuf,
}

impl Meter {
    pub fn new(plugin_dir: &Path) -> Self {
        Self { accounts: Paths::new(plugin_dir).accounts }
    }

    /// Returns an entry for each holder that has a running container with a limit. It blocks.
    pub fn read(&self, host: &Host, family: &dyn Family, device: &Device) -> Vec<ShareTelemetry> {
        let Some(driver) = family.sharing().and_then(|sharing| sharing.memory_limits()) else {
            return Vec::new();
        };
        let containers = Account::read(&self.accounts, &device.name).unwrap_or_default();
        by_holder(&containers, |container| {
            let cgroup = Cgroup::named(host, &container.cgroup)?;
            let has_ended = cgroup.is_populated().is_ok_and(|is_populated| !is_populated);
            (!has_ended).then(|| driver.read(host, device, &cgroup).unwrap_or_default())
        })
    }
}

/// Adds up each holder's containers. `read` gives `None` for a container that has ended.
///
/// The driver has one account for a container. If that has several shares of the device, each is
/// charged in proportion to what it adds to the container's limit.
fn by_holder(
    all: &[Container],
    read: impl Fn(&Container) -> Option<MemoryUse>,
) -> Vec<ShareTelemetry> {
    let mut sums = BTreeMap::new();
    for container in all {
        let Some(MemoryUse { limit, used }) = read(container) else { continue };
        let part = |share| u128::from(Container::part_of(share, all));
        let whole: u128 = container.shares.iter().map(part).sum();
        for share in &container.shares {
            let Some(uid) = holder_uid(container, share) else { continue };
            let add = |sum: Option<u64>, bytes: Option<u64>| {
                let charged = (u128::from(bytes?) * part(share)).checked_div(whole)?;
                sum?.checked_add(charged.try_into().ok()?)
            };
            let sum = sums.entry(uid).or_insert(MemoryUse { limit: Some(0), used: Some(0) });
            *sum = MemoryUse { limit: add(sum.limit, limit), used: add(sum.used, used) };
        }
    }
    let entry = |(uid, sum): (&str, MemoryUse)| ShareTelemetry {
        uid: uid.into(),
        memory_limit_bytes: sum.limit,
        memory_used_bytes: sum.used,
    };
    sums.into_iter().map(entry).collect()
}

/// The UID by which people know a share's holder. A device plugin's response is shown as its pod.
fn holder_uid<'a>(container: &'a Container, share: &'a MemoryShare) -> Option<&'a str> {
    match HolderKind::of(&share.holder) {
        HolderKind::Claim => Some(&share.holder),
        HolderKind::AllocateResponse | HolderKind::Pod => container.pod.as_deref(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(cgroup: &str, shares: &[(&str, u64)]) -> Container {
        let share = |&(holder, bytes): &(&str, u64)| MemoryShare {
            holder: holder.into(),
            request: "r".into(),
            device: "gpu".into(),
            bytes,
        };
        let (pod, shares) = (Some(format!("pod of {cgroup}")), shares.iter().map(share).collect());
        Container { cgroup: cgroup.into(), id: None, pod, shares }
    }

    #[test]
    fn a_holder_has_the_sum_of_its_running_containers_or_is_unknown() {
        let all = [
            container("both", &[("a", 60), ("b", 10)]),
            container("one", &[("a", 60)]),
            container("readable", &[("c", 80)]),
            container("unreadable", &[("c", 80)]),
            container("ended", &[("d", 40)]),
            container("replica", &[("plugin-1eb7", 40)]),
        ];
        let read = |container: &Container| match &*container.cgroup {
            "ended" => None,
            "unreadable" => Some(MemoryUse::default()),
            "one" => Some(MemoryUse { limit: Some(30), used: Some(5) }),
            _ => Some(MemoryUse { limit: Some(40), used: Some(20) }),
        };
        let shares = by_holder(&all, read);
        let shares = shares.iter();
        assert_eq!(
            Vec::from_iter(shares.map(|share| (
                &*share.uid,
                share.memory_used_bytes,
                share.memory_limit_bytes
            ))),
            [
                ("a", Some(20), Some(60)),
                ("b", Some(5), Some(10)),
                ("c", None, None),
                ("pod of replica", Some(20), Some(40)),
            ]
        );
    }
}
