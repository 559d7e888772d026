//! What the node has.

mod scanner;

use std::collections::BTreeMap;

use polydra_model::{Device, Discovery, is_of_family};

use crate::ledger::Record;
pub use scanner::Scanner;

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    /// The first discovery has not ended.
    Undecided,
    /// By this label.
    Paused(String),
    Found(Discovery),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    families: BTreeMap<&'static str, State>,
    /// Each family's last discovery that found anything.
    last_seen: BTreeMap<&'static str, Discovery>,
}

impl Inventory {
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.families.values().flat_map(|state| match state {
            State::Found(found) => found.devices.as_slice(),
            State::Undecided | State::Paused(_) => &[],
        })
    }

    pub fn undecided(&self) -> Vec<&'static str> {
        self.families_where(|state| *state == State::Undecided)
    }

    pub fn unseen(&self) -> Vec<&'static str> {
        self.families_where(
            |state| matches!(state, State::Found(found) if found.devices.is_empty()),
        )
    }

    fn families_where(&self, holds: impl Fn(&State) -> bool) -> Vec<&'static str> {
        self.families.iter().filter(|(_, state)| holds(state)).map(|(family, _)| *family).collect()
    }

    /// With a family that is out of reach as it was last seen. That serves claims that hold their
    /// devices already, since their edits are checked against the host anyway.
    pub fn for_holders(&self) -> Self {
        let mut inventory = self.clone();
        for family in self.unseen() {
            inventory.families.extend(
                self.last_seen.get(family).map(|found| (family, State::Found(found.clone()))),
            );
        }
        inventory
    }

    /// Whether it is too early to say if the claim's devices exist.
    pub fn is_undecided_on(&self, record: &Record) -> bool {
        self.undecided()
            .iter()
            .any(|family| record.grants.iter().any(|grant| is_of_family(&grant.device, family)))
    }

    /// The device and its family, or why it cannot be had.
    pub fn usable(&self, name: &str) -> Result<(&'static str, &Device), String> {
        let gone = "it is no longer on this node";
        let (family, state) =
            self.families.iter().find(|(family, _)| is_of_family(name, family)).ok_or(gone)?;
        let found = match state {
            State::Undecided => {
                return Err(format!("discovery of {family} devices has not finished"));
            }
            State::Paused(label) => {
                return Err(format!("{family} devices are paused by the node label {label}"));
            }
            State::Found(found) => found,
        };
        match found.devices.iter().find(|device| device.name == name) {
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
}
