//! Runs the checks of one device from beginning to end, or those of a set that its runtime takes
//! only whole.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_families::probe::{self, Outcome};
use polydra_model::{Device, Family, MemoryLimits, is_of_family};

use super::container::{Limits, Plan, Runtime};
use super::device_node::Node;
use super::holders::Holders;
use super::interrupt;
use super::limit::LimitCheck;
use super::plan::{self, Nodes};
use super::report::{Check, Findings};
use super::stop::{Objection, Stop};
use crate::discover::Scan;

pub struct Trial<'a> {
    scan: &'a Scan,
    devices: &'a [&'a Device],
    holders: &'a Holders,
    runtime: &'a Runtime,
    timeout: Duration,
    nodes: Nodes,
}

pub fn of_family<'a>(family: &dyn Family, devices: &[&'a Device]) -> Vec<&'a Device> {
    devices.iter().filter(|device| is_of_family(&device.name, family.name())).copied().collect()
}

/// Runs `work` on another thread, and gives up on it after `timeout`. Reading the host blocks for
/// as long as a driver or a file system hangs.
fn within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || drop(sender.send(work())));
    let answer = receiver.recv_timeout(timeout).ok();
    answer.with_context(|| format!("the host's files gave no answer in {timeout:?}"))
}

impl<'a> Trial<'a> {
    pub fn new(
        scan: &'a Scan,
        devices: &'a [&'a Device],
        holders: &'a Holders,
        runtime: &'a Runtime,
        timeout: Duration,
    ) -> Self {
        let mut nodes = BTreeMap::new();
        for family in scan.families.iter() {
            let members: Vec<_> =
                of_family(family.as_ref(), devices).into_iter().cloned().collect();
            let (host, family) = (scan.host.clone(), Arc::clone(family));
            let found = within(timeout, move || plan::nodes_of(&host, family.as_ref(), &members));
            nodes.extend(found.unwrap_or_default());
        }
        Self { scan, devices, holders, runtime, timeout, nodes }
    }

    pub fn run(&self, family: &dyn Family, set: &[&Device]) -> Findings {
        use Check::{Container, Driver, Isolation, Kernel, Nodes, Runtime};
        let mut checks = vec![Container, Nodes, Isolation, Driver, Runtime];
        checks.extend(probe::runs_a_kernel(family.name()).then_some(Kernel));
        let mut findings = Findings::default();
        let rest = match self.attempt(family, set, &mut findings) {
            Err(stop) => stop.into(),
            Ok(()) => match findings.failure() {
                Some(check) => Outcome::NotTried(format!("the {} check failed", check.name())),
                None => Outcome::Failed("the container's process ended without a word".into()),
            },
        };
        findings.end_with(&checks, rest);
        let driver = family.sharing().and_then(|sharing| sharing.memory_limits());
        if let (Some(driver), [device]) = (driver, set) {
            findings.set(Check::Limit, self.check_limit(family, driver, device, &findings));
        }
        findings
    }

    /// The limit is tried only through a runtime that has been shown to see this device alone.
    fn check_limit(
        &self,
        family: &dyn Family,
        driver: &dyn MemoryLimits,
        device: &Device,
        earlier: &Findings,
    ) -> Outcome {
        if let Some(left_alone @ Outcome::NotTried(_)) = earlier.get(Check::Container) {
            return left_alone.clone();
        }
        let check = match LimitCheck::new(&self.scan.host, driver, device) {
            Ok(check) => check,
            Err(reason) => return Outcome::NotTried(reason.into()),
        };
        match earlier.get(Check::Runtime) {
            Some(Outcome::Passed(_)) => {}
            Some(not_tried @ Outcome::NotTried(_)) => return not_tried.clone(),
            _ => return Outcome::NotTried("the runtime check failed".into()),
        }
        let check_free = || self.check_free(family, &[device]);
        let run = |plan| check.run(self.runtime, plan, &Limits::new(self.timeout, &check_free));
        self.plan_if_free(family, &[device]).and_then(run).unwrap_or_else(Outcome::from)
    }

    fn attempt(
        &self,
        family: &dyn Family,
        set: &[&Device],
        findings: &mut Findings,
    ) -> Result<(), Stop> {
        if let Some(fault) = set.iter().find_map(|device| device.fault.as_ref()) {
            findings.set(Check::Discovery, Outcome::Failed(format!("it is unhealthy: {fault}")));
            return Ok(());
        }
        let (plan, check_free) = (self.plan_if_free(family, set)?, || self.check_free(family, set));
        self.runtime.run(&plan, &Limits::new(self.timeout, &check_free), findings)
    }

    fn check_free(&self, family: &dyn Family, set: &[&Device]) -> Result<(), Objection> {
        if interrupt::has_come() {
            return Err(Objection::Interrupted);
        }
        self.holders.check_records(family, set, &of_family(family, self.devices))
    }

    fn plan_if_free(&self, family: &dyn Family, set: &[&Device]) -> Result<Plan, Stop> {
        if let Some(unsupported) = family.refuse_set(set) {
            return Err(Stop::NotTried(Objection::Unsupported(unsupported)));
        }
        self.check_free(family, set).map_err(Stop::NotTried)?;

        let (host, families) = (self.scan.host.clone(), self.scan.families.clone());
        let (owned, nodes) = (Vec::from_iter(set.iter().copied().cloned()), self.nodes.clone());
        let names: Vec<_> = self.devices.iter().map(|device| device.name.clone()).collect();
        let plan =
            within(self.timeout, move || plan::make(&host, &families, &owned, &names, &nodes))??;

        if set.iter().any(|device| !self.nodes.contains_key(&device.name)) {
            return Err(Stop::NotTried(Objection::NodesChanged));
        }
        let (holders, watched) = (self.holders.clone(), self.watched_nodes(set));
        let unused = within(self.timeout, move || holders.check_processes(&watched));
        unused.map_err(Objection::HostHangs).flatten().map_err(Stop::NotTried)?;
        Ok(plan)
    }

    /// The nodes that show the set to be in use if a process has one open. Partitions of a device
    /// can share a node. With a claim, such a node is left out, since its user must have another
    /// partition.
    fn watched_nodes(&self, set: &[&Device]) -> Vec<Node> {
        let (in_set, others): (Vec<_>, Vec<_>) =
            self.nodes.iter().partition(|(name, _)| set.iter().any(|device| device.name == **name));
        let is_shared = |node: &Node| others.iter().any(|(_, nodes)| nodes.contains(node));
        let nodes = in_set.into_iter().flat_map(|(_, nodes)| nodes);
        nodes.filter(|node| !(self.holders.has_claim() && is_shared(node))).cloned().collect()
    }
}
