//! Sets the limits of one device's containers. Everything here blocks.

use anyhow::{Context, Result, ensure};
use polydra_model::{Cgroup, Device, Host, MemoryLimits, MemoryUse};

use super::account::{Account, Container, MIB};

/// Another container uses more of a share than it could keep if a further one started.
#[derive(Debug, thiserror::Error)]
#[error(
    "the containers that hold a share of device {device} divide its memory equally, and a running \
     one uses {used_mib} MiB where its part would be {part_mib} MiB; give this container a claim \
     of its own"
)]
pub struct ShareInUse {
    device: String,
    used_mib: u64,
    part_mib: u64,
}

pub struct DeviceLimits<'a> {
    pub host: &'a Host,
    pub driver: &'a dyn MemoryLimits,
    pub device: &'a Device,
    /// Whether the runtime is known to have given up a container. This may have to ask it.
    pub is_given_up: &'a dyn Fn(&Container) -> bool,
}

impl DeviceLimits<'_> {
    /// Gives a new container its limit, after lowering those of the containers that it shares with.
    /// If this fails, the others get their limits back.
    pub fn admit(&self, account: &mut Account, new: Container) -> Result<()> {
        // The hook asks again if an agent died while answering.
        account.containers.retain(|container| container.cgroup != new.cgroup);
        self.drop_ended(account);
        let shares_with_new = |other: &Container| new.shares.iter().any(|share| other.has(share));
        if account.containers.iter().any(shares_with_new) {
            // The hook of an attempt that was given up may get through after that of the next.
            if (self.is_given_up)(&new) {
                return self.set(&new, MIB);
            }
            self.drop_given_up(account);
        }
        let mut affected = account.containers.clone();
        affected.retain(shares_with_new);
        account.containers.push(new.clone());
        // This is checked before any limit changes, so that a container which is refused cannot
        // make an allocation fail in one that runs.
        for other in &affected {
            self.check_fits(self.read(other)?, other.limit(&account.containers))?;
        }
        account.save()?;
        let all = &account.containers;
        let limited = affected.iter().chain([&new]).try_for_each(|each| self.limit(each, all));
        if limited.is_err() {
            account.containers.pop();
            account.save()?;
            // The next round of upkeep repeats whatever fails here.
            drop(affected.iter().try_for_each(|other| self.limit(other, &account.containers)));
        }
        limited
    }

    /// Removes any limit that a container has inherited from a cgroup that has gone.
    pub fn lift(&self, container: &Container) -> Result<()> {
        Ok(self.driver.set(self.host, self.device, &self.cgroup(container)?, None)?)
    }

    /// Forgets the containers that have ended, and makes the limit of each of the others what it
    /// should be. That also restores a limit which the driver has lost.
    pub fn keep_up(&self, account: &mut Account) -> Result<()> {
        if self.drop_ended(account) | self.drop_given_up(account) || account.containers.is_empty() {
            account.save()?;
        }
        let (all, mut outcome) = (&account.containers, Ok(()));
        for container in all {
            let is_right = |read: MemoryUse| read.limit == Some(container.limit(all));
            if !self.read(container).is_ok_and(is_right) {
                outcome = outcome.and(self.limit(container, all));
            }
        }
        outcome
    }

    /// Returns whether any container has ended. One whose state cannot be read counts as running.
    fn drop_ended(&self, account: &mut Account) -> bool {
        let before = account.containers.len();
        account.containers.retain(|container| {
            let Ok(cgroup) = self.cgroup(container) else { return false };
            let has_ended = cgroup.is_populated().is_ok_and(|is_populated| !is_populated);
            // A driver cannot be told of a cgroup that has been removed.
            if has_ended && cgroup.dir().exists() {
                let cleared = self.driver.set(self.host, self.device, &cgroup, None);
                if let Err(cause) = cleared {
                    tracing::debug!(cgroup = container.cgroup, "cannot clear the limit: {cause}");
                }
            }
            !has_ended
        });
        account.containers.len() < before
    }

    /// Returns whether any container that has a process will never run. Such a container leaves the
    /// account only once it is held to next to nothing, so that a mistake could not free it.
    fn drop_given_up(&self, account: &mut Account) -> bool {
        let before = account.containers.len();
        account.containers.retain(|container| {
            let is_idle = self.read(container).is_ok_and(|read| read.used == Some(0));
            !(is_idle && (self.is_given_up)(container) && self.set(container, MIB).is_ok())
        });
        account.containers.len() < before
    }

    fn limit(&self, container: &Container, all: &[Container]) -> Result<()> {
        self.set(container, container.limit(all))
    }

    /// Sets a container's limit and reads it back, since a driver may ignore one without an error.
    fn set(&self, container: &Container, bytes: u64) -> Result<()> {
        self.driver.set(self.host, self.device, &self.cgroup(container)?, Some(bytes))?;
        let read = self.read(container)?;
        self.check_fits(read, bytes)?;
        ensure!(
            read.limit.is_some_and(|limit| limit <= bytes),
            "the driver accepted a limit of {bytes} bytes, and did not apply it"
        );
        Ok(())
    }

    fn check_fits(&self, read: MemoryUse, limit: u64) -> Result<(), ShareInUse> {
        match read.used.filter(|used| *used > limit) {
            None => Ok(()),
            Some(used) => Err(ShareInUse {
                device: self.device.name.clone(),
                used_mib: used.div_ceil(1 << 20),
                part_mib: limit >> 20,
            }),
        }
    }

    pub fn read(&self, container: &Container) -> Result<MemoryUse> {
        Ok(self.driver.read(self.host, self.device, &self.cgroup(container)?)?)
    }

    fn cgroup(&self, container: &Container) -> Result<Cgroup> {
        Cgroup::named(self.host, &container.cgroup)
            .with_context(|| format!("{:?} is not a cgroup that can be limited", container.cgroup))
    }
}
