//! Checks that a device's driver holds a container to a limit on its memory.
//!
//! A container of its own makes one allocation within the limit, and then one past it. After each,
//! this process reads what the driver has charged to the container's cgroup.

use anyhow::{Context, Result, anyhow};
use polydra_families::probe::{AllocationError, Outcome};
use polydra_model::{Cgroup, Device, Host, MemoryLimits};

use super::container::{Bind, Hierarchy, Limits, Plan, Runtime, Sandbox};
use super::stop::{Objection, Stop};
use crate::terminal::warn;

const MIB: u64 = 1 << 20;
/// The limit is a quarter of the device, and at most this. It must leave room for the runtime's own
/// memory, which is some hundreds of MiB.
const LARGEST_LIMIT: u64 = 2048 * MIB;

/// What became of one allocation.
struct Allocated {
    result: Result<(), AllocationError>,
    /// How many bytes the driver had charged to the container afterwards, if it says.
    used: Option<u64>,
}

pub struct LimitCheck<'a> {
    host: &'a Host,
    driver: &'a dyn MemoryLimits,
    device: &'a Device,
    root: Cgroup,
    limit: u64,
}

impl<'a> LimitCheck<'a> {
    /// The error says why this host cannot limit the device's memory.
    pub fn new(
        host: &'a Host,
        driver: &'a dyn MemoryLimits,
        device: &'a Device,
    ) -> Result<Self, &'static str> {
        let root = Cgroup::root(host).ok_or("the host has no cgroup v2, which a limit needs")?;
        if !device.can_limit_memory {
            return Err(
                "discovery found no way to limit its memory, so a share is only accounted for",
            );
        }
        let memory = device.memory.bytes.ok_or("the size of its memory is not known")?;
        Ok(Self { host, driver, device, root, limit: LARGEST_LIMIT.min(memory / 4 / MIB * MIB) })
    }

    pub fn run(&self, runtime: &Runtime, mut plan: Plan, limits: &Limits) -> Result<Outcome, Stop> {
        // A cgroup that has processes, as that of this process does, can pass no controller on.
        let sandbox = Sandbox::new(&Hierarchy::unified(self.root.dir()), &plan)
            .map_err(|cause| Stop::NotTried(Objection::NoCgroup(cause)))?;
        let name = sandbox.cgroup.dir().file_name().unwrap_or_default().to_string_lossy();
        let cgroup = Cgroup::named(self.host, &format!("/{name}")).context("it has no cgroup")?;
        plan.binds.push(Bind::read_only(cgroup.dir().into(), "/sys/fs/cgroup"));
        plan.inspection.allocations =
            vec![usize::try_from(within(self.limit))?, usize::try_from(self.limit)?];

        let set = |bytes| self.driver.set(self.host, self.device, &cgroup, bytes);
        set(Some(self.limit)).context("cannot set a limit")?;
        let allocated = self.allocate(runtime, &sandbox, &cgroup, &plan, limits);
        if let Err(cause) = set(None) {
            warn(&format!(" cannot clear the limit of the cgroup {name}: {cause}"));
        }
        let [first, second] = allocated?;
        Ok(judge(self.limit, first, second))
    }

    fn allocate(
        &self,
        runtime: &Runtime,
        sandbox: &Sandbox,
        cgroup: &Cgroup,
        plan: &Plan,
        limits: &Limits,
    ) -> Result<[Allocated; 2], Stop> {
        let read = || self.driver.read(self.host, self.device, cgroup).context("cannot read it");
        // The agent starts no container in this case either.
        if read()?.limit.is_none_or(|limit| limit > self.limit) {
            return Err(anyhow!("the driver accepted a limit, and did not apply it").into());
        }
        let mut container = runtime.start(sandbox, plan, limits)?;
        let mut next = || -> Result<Allocated, Stop> {
            loop {
                let line = container.next_line(limits)?;
                let line = line.context("the container's process ended without a word")?;
                if let Ok(result) = serde_json::from_str(&line) {
                    let used = read()?.used;
                    container.release()?;
                    return Ok(Allocated { result, used });
                }
            }
        };
        Ok([next()?, next()?])
    }
}

/// The size of the first allocation. The second is as large as the limit.
fn within(limit: u64) -> u64 {
    limit / 4
}

/// Under the kernel's `dmem` controller, a driver may grant the second allocation and keep some of
/// the container's memory on the host. Its account then decides, if it counted the first.
fn judge(limit: u64, first: Allocated, second: Allocated) -> Outcome {
    let (limit_mib, within_mib) = (limit / MIB, within(limit) / MIB);
    let under = format!("under a limit of {limit_mib} MiB");
    if let Err(AllocationError::OutOfMemory(cause) | AllocationError::Other(cause)) = first.result {
        return Outcome::Failed(format!("{under}, it cannot have {within_mib} MiB: {cause}"));
    }
    let more = format!("{under}, it gets {within_mib} MiB, and {limit_mib} MiB more");
    let has_counted = first.used.is_some_and(|used| used >= within(limit));
    match (second.result, second.used.filter(|_| has_counted)) {
        (Err(AllocationError::OutOfMemory(_)), _) => Outcome::Passed(format!("{more} is refused")),
        (Err(AllocationError::Other(cause)), _) => {
            Outcome::Failed(format!("{more} fails, but not for lack of memory: {cause}"))
        }
        (Ok(()), Some(used)) if used <= limit => {
            Outcome::Passed(format!("{more} leaves only {} MiB on the device", used / MIB))
        }
        (Ok(()), Some(used)) => Outcome::Failed(format!(
            "the limit does not hold: {more} too, and has {} MiB of the device",
            used / MIB
        )),
        (Ok(()), None) => Outcome::Failed(format!(
            "the limit does not hold: {more} too, and the driver does not count them"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_past_the_limit_that_is_granted_is_judged_by_the_drivers_account() {
        let granted =
            |mib: Option<u64>| Allocated { result: Ok(()), used: mib.map(|mib| mib * MIB) };
        let judged = |first, second| judge(2048 * MIB, granted(first), granted(second));
        assert!(matches!(judged(Some(520), Some(2048)), Outcome::Passed(_)));
        for (first, second) in
            [(Some(520), Some(2049)), (Some(0), Some(0)), (None, None), (Some(520), None)]
        {
            assert!(matches!(judged(first, second), Outcome::Failed(_)), "{first:?} {second:?}");
        }
        let broken = Allocated { result: Err("the device is lost".to_owned().into()), used: None };
        assert!(matches!(judge(2048 * MIB, granted(Some(520)), broken), Outcome::Failed(_)));
    }
}
