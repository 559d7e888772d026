//! What the node has, and how it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use polydra_api::node_status::{DeviceHealth, HealthState};
use polydra_families::Families;
use polydra_model::{Device, Discovery, Problem, Reason, is_of_family, physical_name};

use crate::discovery::health::FamilyHealth;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// The first discovery has not ended.
    Undecided,
    /// By the node config.
    Off,
    /// By this cause, such as a node label.
    Paused(String),
    Found(Arc<Discovery>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    family: &'static str,
    state: State,
    health: FamilyHealth,
    /// The last discovery that found anything.
    last_seen: Arc<Discovery>,
    remarks: BTreeMap<Remarker, Vec<Problem>>,
}

/// Who has found something amiss with a device that discovery cannot see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remarker {
    Slices,
    Hardware,
    Ledger,
}

/// The families, in their order of registration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory(Vec<Entry>);

impl Entry {
    fn found(&self) -> Option<&Discovery> {
        match &self.state {
            State::Found(found) => Some(found),
            State::Undecided | State::Off | State::Paused(_) => None,
        }
    }

    /// The discovery, if it says what there is.
    fn conclusive(&self) -> Option<&Discovery> {
        self.found().filter(|found| !found.is_out_of_reach())
    }
}

impl Inventory {
    pub fn new(families: &Families) -> Self {
        let entry = |family| Entry {
            family,
            state: State::Undecided,
            health: FamilyHealth::default(),
            last_seen: Arc::default(),
            remarks: BTreeMap::new(),
        };
        Self(families.iter().map(|family| entry(family.name())).collect())
    }

    /// Returns whether that is a change, as does the next.
    pub fn set_state(&mut self, family: &str, state: State) -> bool {
        let Some(entry) =
            self.0.iter_mut().find(|entry| entry.family == family && entry.state != state)
        else {
            return false;
        };
        match &state {
            State::Undecided | State::Off => {}
            State::Paused(cause) => tracing::info!(family, cause, "paused"),
            State::Found(found)
                if **found == Discovery::default() && entry.state == State::Undecided => {}
            State::Found(found) => {
                tracing::info!(family, devices = found.devices.len(), "discovered");
                found.problems.iter().for_each(|problem| tracing::warn!(family, "{problem}"));
            }
        }
        entry.state = state;
        if let State::Found(found) = &entry.state
            && !found.devices.is_empty()
        {
            entry.last_seen = found.clone();
        }
        true
    }

    pub fn set_health(&mut self, family: &str, health: FamilyHealth) -> bool {
        let entry = self.0.iter_mut().find(|entry| entry.family == family);
        entry.is_some_and(|entry| std::mem::replace(&mut entry.health, health) != entry.health)
    }

    /// Replaces that remarker's. Each names its device. Returns whether that is a change.
    pub fn set_remarks(&mut self, remarker: Remarker, remarks: &[Problem]) -> bool {
        let mut is_changed = false;
        for entry in &mut self.0 {
            let is_own = |remark: &&Problem| {
                remark.device.as_ref().is_some_and(|name| is_of_family(name, entry.family))
            };
            let own: Vec<_> = remarks.iter().filter(is_own).cloned().collect();
            is_changed |= entry.remarks.insert(remarker, own.clone()).unwrap_or_default() != own;
        }
        is_changed
    }

    fn entry_of(&self, device: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| is_of_family(device, entry.family))
    }

    pub fn discoveries(&self) -> impl Iterator<Item = (&'static str, &Discovery)> {
        self.0.iter().filter_map(|entry| Some((entry.family, entry.found()?)))
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.discoveries().flat_map(|(_, found)| &found.devices)
    }

    pub fn on_demand(&self) -> impl Iterator<Item = &Device> {
        self.discoveries().flat_map(|(_, found)| &found.on_demand)
    }

    /// Also while its family is out of reach.
    pub fn is_on_demand(&self, name: &str) -> bool {
        self.entry_of(name)
            .is_some_and(|entry| entry.last_seen.on_demand.iter().any(|part| part.name == name))
    }

    /// A device, or a part on demand.
    pub fn find(&self, name: &str) -> Option<&Device> {
        let found = self.entry_of(name)?.found()?;
        found.devices.iter().chain(&found.on_demand).find(|device| device.name == name)
    }

    pub fn layouts_due(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.discoveries().flat_map(|(_, found)| &found.layouts_due)
    }

    /// Whether its family may be asked to change it: it answers, and is neither paused nor off.
    pub fn can_reach(&self, device: &str) -> bool {
        self.entry_of(device).and_then(Entry::conclusive).is_some()
    }

    pub fn families(&self) -> Vec<&'static str> {
        self.families_where(|_| true)
    }

    pub fn undecided(&self) -> Vec<&'static str> {
        self.families_where(|state| *state == State::Undecided)
    }

    pub fn families_with_devices(&self) -> Vec<&'static str> {
        self.families_where(
            |state| matches!(state, State::Found(found) if !found.devices.is_empty()),
        )
    }

    pub fn unseen(&self) -> Vec<&'static str> {
        self.families_where(
            |state| matches!(state, State::Found(found) if found.devices.is_empty()),
        )
    }

    fn families_where(&self, holds: impl Fn(&State) -> bool) -> Vec<&'static str> {
        self.0.iter().filter(|entry| holds(&entry.state)).map(|entry| entry.family).collect()
    }

    /// With a family that is out of reach as it was last seen. That serves claims that hold their
    /// devices already, since their edits are checked against the host anyway.
    pub fn for_holders(&self) -> Self {
        let mut inventory = self.clone();
        for entry in &mut inventory.0 {
            if entry.found().is_some_and(|found| found.devices.is_empty())
                && !entry.last_seen.devices.is_empty()
            {
                entry.state = State::Found(entry.last_seen.clone());
            }
        }
        inventory
    }

    /// Whether a family that is on may have devices that we cannot see.
    pub fn is_in_doubt(&self) -> bool {
        self.0.iter().any(|entry| entry.state != State::Off && entry.conclusive().is_none())
    }

    /// Whether it is too early to say if the device exists.
    pub fn is_undecided_on(&self, device: &str) -> bool {
        self.entry_of(device).is_some_and(|entry| entry.state == State::Undecided)
    }

    /// The device and its family, or why it cannot be had.
    pub fn usable(&self, name: &str) -> Result<(&'static str, &Device), String> {
        let gone = "it is no longer on this node";
        let Entry { family, state, .. } = self.entry_of(name).ok_or(gone)?;
        let found = match state {
            State::Undecided => {
                return Err(format!("discovery of {family} devices has not finished"));
            }
            State::Off => {
                return Err(format!("{family} devices are turned off in the node's config"));
            }
            State::Paused(cause) => {
                return Err(format!("{family} devices are paused by {cause}"));
            }
            State::Found(found) => found,
        };
        match self.find(name) {
            Some(device) => device.fault.clone().map_or(Ok((*family, device)), Err),
            None => {
                let own =
                    found.problems.iter().find(|problem| problem.device.as_deref() == Some(name));
                let cause =
                    own.or_else(|| found.problems.iter().find(|problem| problem.device.is_none()));
                Err(cause.map_or_else(
                    || gone.into(),
                    |problem| format!("discovery no longer finds it: {}", problem.message),
                ))
            }
        }
    }

    /// Of any device, found or not.
    pub fn health(&self, name: &str) -> DeviceHealth {
        let entry = self.entry_of(name);
        let verdict = |name| entry?.health.verdicts.get(name).cloned();
        verdict(name).or_else(|| verdict(physical_name(name))).unwrap_or_else(|| {
            match self.usable(name) {
                Ok(_) => DeviceHealth { state: HealthState::Healthy, ..DeviceHealth::default() },
                Err(message) => {
                    let Some(found) = entry.and_then(Entry::conclusive) else {
                        return DeviceHealth { message, ..DeviceHealth::default() };
                    };
                    let own = found
                        .problems
                        .iter()
                        .find(|problem| problem.device.as_deref() == Some(name));
                    let (reason, message) = own.map_or((Reason::Lost, message), |problem| {
                        (Reason::Unusable, problem.message.clone())
                    });
                    DeviceHealth { state: HealthState::Unhealthy, reason: Some(reason), message }
                }
            }
        })
    }

    /// Everything that the node has or should have, by name: its family, and its facts if known.
    pub fn installed<'a>(
        &self,
        held: impl Iterator<Item = &'a String>,
    ) -> BTreeMap<String, (&'static str, Option<&Device>)> {
        let (held, mut all) = (Vec::from_iter(held), BTreeMap::new());
        for entry in self.0.iter().filter(|entry| entry.state != State::Off) {
            let found = entry.conclusive().unwrap_or(&entry.last_seen);
            all.extend(
                found
                    .devices
                    .iter()
                    .map(|device| (device.name.clone(), (entry.family, Some(device)))),
            );
            let named = entry
                .found()
                .into_iter()
                .flat_map(|found| &found.problems)
                .filter_map(|problem| problem.device.as_ref());
            let is_split = |name: &&String| {
                found.devices.iter().any(|device| physical_name(&device.name) == *name)
            };
            let missing = named.chain(entry.health.verdicts.keys()).filter(|name| !is_split(name));
            for name in missing.chain(
                held.iter()
                    .copied()
                    .filter(|name| is_of_family(name, entry.family) && !self.is_on_demand(name)),
            ) {
                let remembered = entry.health.vanished.get(name);
                all.entry(name.clone()).or_insert((entry.family, remembered));
            }
        }
        all
    }

    pub fn problems(&self) -> Vec<(&'static str, Problem)> {
        let of_entry = |entry: &Entry| {
            let mut problems =
                entry.found().map(|found| found.problems.clone()).unwrap_or_default();
            if let State::Paused(cause) = &entry.state {
                problems.push(Problem::of_family(format!("paused by {cause}")));
            }
            problems.extend(entry.health.problem.iter().map(Problem::of_family));
            problems.extend(entry.remarks.values().flatten().cloned());
            let family = entry.family;
            problems.into_iter().map(move |problem| (family, problem))
        };
        self.0.iter().flat_map(of_entry).collect()
    }
}
