//! The node's devices and their health, family by family.

use std::collections::BTreeMap;
use std::sync::Arc;

use polydra_api::node_status::{DeviceHealth, HealthState};
use polydra_families::Families;
use polydra_model::{
    Device, Discovery, Problem, Reason, ResetProgress, is_of_family, physical_name,
};

use super::health::FamilyHealth;

/// How far discovery has come for one family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiscoveryState {
    /// The first discovery has not ended.
    Undecided,
    /// The node config turns the family off.
    Off,
    /// The agent leaves the family's driver alone. The text names the cause, such as a node label.
    Paused(String),
    /// The latest discovery, which may have found nothing or failed to reach the driver.
    Found(Arc<Discovery>),
}

/// A part of the agent that finds problems with devices which discovery cannot see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProblemSource {
    Slices,
    Hardware,
    Ledger,
    /// Each of these names a whole device whose partitions on demand are withheld.
    Withholding,
}

/// Why a device cannot be given to a workload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("discovery of {family} devices has not finished")]
    Undecided { family: &'static str },
    #[error("{family} devices are turned off in the node's config")]
    Off { family: &'static str },
    #[error("{family} devices are paused by {cause}")]
    Paused { family: &'static str, cause: String },
    /// Discovery finds the device, but reports this fault.
    #[error("{0}")]
    Faulty(String),
    /// Discovery does not find the device, and reports this problem.
    #[error("discovery no longer finds it: {0}")]
    NotFound(String),
    #[error("it is no longer on this node")]
    Gone,
}

/// A device that the node has, or should have.
#[derive(Clone, Copy, Debug)]
pub struct Installed<'a> {
    pub family: &'static str,
    /// `None` if only the device's name is known.
    pub device: Option<&'a Device>,
}

/// What is known of each family, in the order in which the families are registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    family: &'static str,
    state: DiscoveryState,
    health: FamilyHealth,
    /// The last discovery that found any device.
    last_seen: Arc<Discovery>,
    problems: BTreeMap<ProblemSource, Vec<Problem>>,
}

impl Entry {
    fn found(&self) -> Option<&Discovery> {
        match &self.state {
            DiscoveryState::Found(found) => Some(found),
            DiscoveryState::Undecided | DiscoveryState::Off | DiscoveryState::Paused(_) => None,
        }
    }

    /// Returns the latest discovery if it reached the driver, so that a missing device is absent
    /// and not merely unknown.
    fn conclusive(&self) -> Option<&Discovery> {
        self.found().filter(|found| !found.is_out_of_reach())
    }

    fn log_change_to(&self, state: &DiscoveryState) {
        let family = self.family;
        match state {
            DiscoveryState::Undecided | DiscoveryState::Off => {}
            DiscoveryState::Paused(cause) => tracing::info!(family, cause, "paused"),
            // Most nodes lack most families, which is not worth a line.
            DiscoveryState::Found(found)
                if **found == Discovery::default() && self.state == DiscoveryState::Undecided => {}
            DiscoveryState::Found(found) => {
                tracing::info!(family, devices = found.devices.len(), "discovered");
                found.problems.iter().for_each(|problem| tracing::warn!(family, "{problem}"));
            }
        }
    }
}

impl Inventory {
    /// Returns an inventory in which every family is undecided.
    pub fn new(families: &Families) -> Self {
        let entry = |family| Entry {
            family,
            state: DiscoveryState::Undecided,
            health: FamilyHealth::default(),
            last_seen: Arc::default(),
            problems: BTreeMap::new(),
        };
        Self { entries: families.iter().map(|family| entry(family.name())).collect() }
    }

    /// Sets a family's state, and returns whether it has changed.
    pub fn set_state(&mut self, family: &str, state: DiscoveryState) -> bool {
        let Some(entry) = self.entry_mut(family).filter(|entry| entry.state != state) else {
            return false;
        };
        entry.log_change_to(&state);
        if let DiscoveryState::Found(found) = &state
            && !found.devices.is_empty()
        {
            entry.last_seen = found.clone();
        }
        entry.state = state;
        true
    }

    /// Sets a family's health, and returns whether it has changed.
    pub fn set_health(&mut self, family: &str, health: FamilyHealth) -> bool {
        self.entry_mut(family)
            .is_some_and(|entry| std::mem::replace(&mut entry.health, health) != entry.health)
    }

    /// Replaces all problems from one source, and returns whether they have changed. A problem
    /// must name its device, or it is ignored.
    pub fn set_problems(&mut self, source: ProblemSource, problems: &[Problem]) -> bool {
        let mut has_changed = false;
        for entry in &mut self.entries {
            let concerns_family = |problem: &&Problem| {
                problem.device.as_ref().is_some_and(|name| is_of_family(name, entry.family))
            };
            let current: Vec<_> = problems.iter().filter(concerns_family).cloned().collect();
            let previous = entry.problems.insert(source, current.clone()).unwrap_or_default();
            has_changed |= previous != current;
        }
        has_changed
    }

    fn entry_mut(&mut self, family: &str) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.family == family)
    }

    fn entry_of(&self, device: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| is_of_family(device, entry.family))
    }

    /// Returns each family's name with its latest discovery. Families that are undecided, off or
    /// paused are left out.
    pub fn discoveries(&self) -> impl Iterator<Item = (&'static str, &Discovery)> {
        self.entries.iter().filter_map(|entry| Some((entry.family, entry.found()?)))
    }

    /// Returns the devices that exist now, including unhealthy and excluded ones.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.discoveries().flat_map(|(_, found)| &found.devices)
    }

    /// Returns the partitions that are created only when a claim is prepared.
    pub fn on_demand(&self) -> impl Iterator<Item = &Device> {
        self.discoveries().flat_map(|(_, found)| &found.on_demand)
    }

    /// Whether `name` is an on-demand partition. The answer holds while its family is out of reach.
    pub fn is_on_demand(&self, name: &str) -> bool {
        self.entry_of(name)
            .is_some_and(|entry| entry.last_seen.on_demand.iter().any(|part| part.name == name))
    }

    /// Whether new claims should keep off this device's partitions on demand.
    pub fn is_withheld(&self, whole: &str) -> bool {
        let entry = self.entry_of(whole);
        let problems = entry.and_then(|entry| entry.problems.get(&ProblemSource::Withholding));
        problems.into_iter().flatten().any(|problem| problem.device.as_deref() == Some(whole))
    }

    /// Returns the device or on-demand partition of this name.
    pub fn find(&self, name: &str) -> Option<&Device> {
        let found = self.entry_of(name)?.found()?;
        found.devices.iter().chain(&found.on_demand).find(|device| device.name == name)
    }

    /// Returns each whole device whose partitions differ from the config, with the wanted layout.
    pub fn layouts_due(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.discoveries().flat_map(|(_, found)| &found.layouts_due)
    }

    /// Whether this partition's holders are [in no layout's way](Discovery::passed_over).
    pub fn is_passed_over(&self, name: &str) -> bool {
        let found = self.entry_of(name).and_then(Entry::found);
        found.is_some_and(|found| found.passed_over.contains(name))
    }

    /// Whether the device's family may be asked to change it: the family's driver answers, and the
    /// family is neither paused nor off.
    pub fn can_reach(&self, device: &str) -> bool {
        self.entry_of(device).and_then(Entry::conclusive).is_some()
    }

    /// Whether the device's family is being discovered, even if its driver does not answer.
    pub fn is_discovered(&self, device: &str) -> bool {
        self.entry_of(device).and_then(Entry::found).is_some()
    }

    /// How far the latest discovery took this whole device's reset to have come.
    pub fn reset_progress(&self, whole: &str) -> Option<ResetProgress> {
        self.entry_of(whole)?.found()?.resets.get(whole).copied()
    }

    /// Returns each whole device that has [persisting](FamilyHealth::persisting) faults, with them.
    pub fn persisting_faults(&self) -> impl Iterator<Item = (&String, &BTreeMap<String, String>)> {
        self.turned_on().flat_map(|entry| &entry.health.persisting)
    }

    /// Whether any device has a fault.
    pub fn has_unhealthy(&self) -> bool {
        self.turned_on().any(|entry| !entry.health.unhealthy.is_empty())
    }

    /// Returns the names of all families.
    pub fn families(&self) -> Vec<&'static str> {
        self.families_where(&|_| true)
    }

    /// Returns the families whose first discovery has not ended.
    pub fn undecided(&self) -> Vec<&'static str> {
        self.families_where(&|entry| entry.state == DiscoveryState::Undecided)
    }

    /// Returns the families whose latest discovery found a device.
    pub fn families_with_devices(&self) -> Vec<&'static str> {
        self.families_where(&|entry| entry.found().is_some_and(|found| !found.devices.is_empty()))
    }

    /// Returns the families whose latest discovery found no device, for whatever reason.
    pub fn unseen(&self) -> Vec<&'static str> {
        self.families_where(&|entry| entry.found().is_some_and(|found| found.devices.is_empty()))
    }

    fn families_where(&self, condition: &dyn Fn(&Entry) -> bool) -> Vec<&'static str> {
        self.entries.iter().filter(|entry| condition(entry)).map(|entry| entry.family).collect()
    }

    /// Returns a copy in which a family that now finds nothing has the devices that it last found.
    ///
    /// This is for holders that already have their devices. It is safe for them, because their
    /// container edits are checked against the host anyway.
    pub fn for_holders(&self) -> Self {
        let mut inventory = self.clone();
        for entry in &mut inventory.entries {
            if entry.found().is_some_and(|found| found.devices.is_empty())
                && !entry.last_seen.devices.is_empty()
            {
                entry.state = DiscoveryState::Found(entry.last_seen.clone());
            }
        }
        inventory
    }

    /// Whether a family that is turned on may have devices that the agent cannot see.
    pub fn is_in_doubt(&self) -> bool {
        self.turned_on().any(|entry| entry.conclusive().is_none())
    }

    fn turned_on(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.state != DiscoveryState::Off)
    }

    /// Whether it is too early to say if the device exists.
    pub fn is_undecided_on(&self, device: &str) -> bool {
        self.entry_of(device).is_some_and(|entry| entry.state == DiscoveryState::Undecided)
    }

    /// Returns the name of the device's family and the device, if it can be given to a workload.
    pub fn usable(&self, name: &str) -> Result<(&'static str, &Device), Unusable> {
        let &Entry { family, ref state, .. } = self.entry_of(name).ok_or(Unusable::Gone)?;
        let found = match state {
            DiscoveryState::Undecided => return Err(Unusable::Undecided { family }),
            DiscoveryState::Off => return Err(Unusable::Off { family }),
            DiscoveryState::Paused(cause) => {
                return Err(Unusable::Paused { family, cause: cause.clone() });
            }
            DiscoveryState::Found(found) => found,
        };
        match self.find(name) {
            Some(Device { fault: Some(fault), .. }) => Err(Unusable::Faulty(fault.clone())),
            Some(device) => Ok((family, device)),
            None => Err(problem_about(found, Some(name))
                .or_else(|| problem_about(found, None))
                .map_or(Unusable::Gone, |problem| Unusable::NotFound(problem.message.clone()))),
        }
    }

    /// Returns the health of a device that has a fault of its own or of its whole device. A device
    /// that is not found has none if an admin has removed it or ignores its loss.
    pub fn fault_of(&self, name: &str) -> Option<&DeviceHealth> {
        let unhealthy = &self.entry_of(name)?.health.unhealthy;
        unhealthy.get(name).or_else(|| unhealthy.get(physical_name(name)))
    }

    /// Returns the health of any device, whether or not discovery finds it. The state is unknown
    /// while the device's family cannot be asked.
    pub fn health(&self, name: &str) -> DeviceHealth {
        let entry = self.entry_of(name);
        if let Some(health) = self.fault_of(name) {
            return health.clone();
        }
        let Err(cause) = self.usable(name) else {
            return DeviceHealth { state: HealthState::Healthy, ..DeviceHealth::default() };
        };
        let Some(found) = entry.and_then(Entry::conclusive) else {
            return DeviceHealth { message: cause.to_string(), ..DeviceHealth::default() };
        };
        let (reason, message) = match problem_about(found, Some(name)) {
            Some(problem) => (Reason::Unusable, problem.message.clone()),
            None => (Reason::Lost, cause.to_string()),
        };
        DeviceHealth { state: HealthState::Unhealthy, reason: Some(reason), message }
    }

    /// Returns, by name, every device that the node has or should have.
    ///
    /// Beside the devices that discovery finds, those are the ones that a problem or a fault names,
    /// and the ones in `held`.
    pub fn installed<'a>(
        &self,
        held: impl Iterator<Item = &'a String>,
    ) -> BTreeMap<String, Installed<'_>> {
        let (held, mut installed) = (Vec::from_iter(held), BTreeMap::new());
        for entry in self.turned_on() {
            let family = entry.family;
            let devices = &entry.conclusive().unwrap_or(&entry.last_seen).devices;
            for device in devices {
                installed.insert(device.name.clone(), Installed { family, device: Some(device) });
            }
            let problems = entry.found().into_iter().flat_map(|found| &found.problems);
            let is_present =
                |name: &String| devices.iter().any(|device| physical_name(&device.name) == name);
            let missing = problems
                .filter_map(|problem| problem.device.as_ref())
                .chain(entry.health.unhealthy.keys())
                .filter(|name| !is_present(name));
            let held_here = (held.iter().copied())
                .filter(|name| is_of_family(name, family) && !self.is_on_demand(name));
            for name in missing.chain(held_here) {
                let device = entry.health.vanished.get(name);
                installed.entry(name.clone()).or_insert(Installed { family, device });
            }
        }
        installed
    }

    /// Returns every problem from every source, each with the name of its family.
    pub fn problems(&self) -> Vec<(&'static str, Problem)> {
        let problems_of = |entry: &Entry| {
            let mut problems =
                entry.found().map(|found| found.problems.clone()).unwrap_or_default();
            if let DiscoveryState::Paused(cause) = &entry.state {
                problems.push(Problem::of_family(format!("paused by {cause}")));
            }
            problems.extend(entry.health.problem.iter().map(Problem::of_family));
            problems.extend(entry.problems.values().flatten().cloned());
            let family = entry.family;
            problems.into_iter().map(move |problem| (family, problem))
        };
        self.entries.iter().flat_map(problems_of).collect()
    }
}

/// Returns the first problem about this device, or with `None` about the family as a whole.
fn problem_about<'a>(found: &'a Discovery, device: Option<&str>) -> Option<&'a Problem> {
    found.problems.iter().find(|problem| problem.device.as_deref() == device)
}
