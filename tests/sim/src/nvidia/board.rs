//! A real machine's GPUs, as the stand-in NVML's state files. All of it comes from a stranger's
//! file, so it is checked here before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::profiles::{self, Profile};
use crate::Tree;
use crate::tree::STATE;

/// The stand-in has room for no more GPUs than this.
const MOST_GPUS: usize = 64;
/// The stand-in has room for no more instances on one GPU than this.
const MOST_INSTANCES: usize = 7;
/// The stand-in has room for no longer text than this.
const MOST_TEXT_BYTES: usize = 95;
/// A pebibyte, which also keeps sums of sizes from overflowing.
const MOST_MIB: u64 = 1 << 30;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BusId {
    pub domain: u32,
    pub bus: u8,
    pub slot: u8,
    pub function: u8,
}

impl FromStr for BusId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [domain, bus, slot, function] = *text.split([':', '.']).collect::<Vec<_>>() else {
                return None;
            };
            let byte = |digits| u8::from_str_radix(digits, 16).ok();
            Some(Self {
                domain: u32::from_str_radix(domain, 16).ok()?,
                bus: byte(bus)?,
                slot: byte(slot).filter(|slot| *slot < 32)?,
                function: byte(function).filter(|function| *function < 8)?,
            })
        };
        parse().with_context(|| format!("{text:.40} is not a PCI bus ID"))
    }
}

impl BusId {
    pub fn in_nvml(self) -> String {
        format!("{:08X}:{:02X}:{:02X}.{}", self.domain, self.bus, self.slot, self.function)
    }

    pub fn in_sysfs(self) -> String {
        format!("{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.slot, self.function)
    }

    fn state_dir(self) -> String {
        let is_plain = self == Self { bus: self.bus, ..Self::default() };
        format!("nvml/{}", if is_plain { format!("{:02x}", self.bus) } else { self.in_nvml() })
    }
}

#[derive(Default)]
pub struct Board {
    pub bus_id: BusId,
    pub uuid: String,
    pub minor: u32,
    pub device_id: u16,
    pub product: String,
    pub memory_mib: u64,
    pub capability: (u8, u8),
    pub nvlinks: usize,
    pub ecc: bool,
    /// `None` if it cannot be split.
    pub mig: Option<Mig>,
    /// Lines of `nvml-facts`, by name.
    pub facts: BTreeMap<String, String>,
    /// Lines of `nvml-faults`: the start of a function's name, and its action.
    pub faults: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub struct Mig {
    pub is_enabled: bool,
    pub is_pending: bool,
    pub profiles: Vec<Profile>,
    pub instances: Vec<GpuInstance>,
}

pub struct GpuInstance {
    pub id: u32,
    pub profile: String,
    /// `None` where the source does not say. The ID then decides.
    pub start: Option<u32>,
    pub memory_mib: u64,
    /// The slices of each compute instance, by its ID.
    pub compute: BTreeMap<u32, u32>,
}

impl Board {
    pub fn set(&mut self, name: impl Into<String>, value: Option<impl ToString>) {
        self.facts.extend(value.map(|value| (name.into(), value.to_string())));
    }

    /// Gives it the usual profiles of its generation, and one for each instance that has none of
    /// them.
    pub fn assume_profiles(
        &mut self,
        is_enabled: bool,
        is_pending: bool,
        instances: Vec<GpuInstance>,
    ) {
        let (major, minor) = self.capability;
        let mut profiles = profiles::of(self.memory_mib.min(MOST_MIB), &format!("{major}.{minor}"));
        let mut wanted: Vec<_> = instances
            .iter()
            .map(|instance| (instance.profile.clone(), instance.memory_mib))
            .collect();
        if profiles.is_empty() && wanted.is_empty() {
            wanted.push((format!("4g.{}gb", self.memory_mib.div_ceil(1024)), self.memory_mib));
        }
        // The numbers are above those of the usual profiles, and NVML's first index is 0.
        for (number, (name, memory_mib)) in (21..).zip(wanted) {
            if profiles.iter().all(|profile| profile.name != name) {
                profiles.push(Profile {
                    index: if profiles.is_empty() { 0 } else { number },
                    id: number,
                    compute_slices: slices_in(&name).unwrap_or(1),
                    count: 1,
                    size: 1,
                    starts: vec![0],
                    name,
                    memory_mib,
                });
            }
        }
        self.mig = Some(Mig { is_enabled, is_pending, profiles, instances });
    }

    fn add_to(&self, state: &mut State) -> Result<()> {
        let Self { minor, device_id, memory_mib, nvlinks, capability: (major, revision), .. } =
            self;
        ensure!(*minor < 254, "its minor number, {minor}, is above 253");
        ensure!(*memory_mib <= MOST_MIB, "its memory, {memory_mib} MiB, is not believable");
        let (bus_id, uuid, product) =
            (self.bus_id.in_nvml(), word(&self.uuid)?, line(&self.product)?);
        let ecc = u8::from(self.ecc);
        writeln!(
            state.file("nvml-gpus"),
            "{bus_id} {uuid} {minor} {device_id:x} {memory_mib} {major}.{revision} {nvlinks} 0 \
             {ecc} {product}"
        )?;
        for (name, value) in &self.facts {
            writeln!(state.file("nvml-facts"), "{bus_id} {name} {}", line(value)?)?;
        }
        for (function, action) in &self.faults {
            writeln!(state.file("nvml-faults"), "{function} {action} {bus_id}")?;
        }
        self.mig.as_ref().unwrap_or(&Mig::default()).add_to(state, &self.bus_id.state_dir())
    }
}

/// The count that starts a profile's name, as the 3 of `3g.40gb` or the 1 of `1c.3g.40gb`.
pub fn slices_in(profile: &str) -> Option<u32> {
    profile.split(['c', 'g']).next()?.parse().ok()
}

impl Mig {
    fn add_to(&self, state: &mut State, dir: &str) -> Result<()> {
        let listed = state.file(&format!("{dir}/profiles"));
        for profile in &self.profiles {
            ensure!(
                word(&profile.name)?.len() < 32,
                "{} is too long for a MIG profile",
                profile.name
            );
            listed.push_str(&profile.line());
        }
        ensure!(
            self.instances.len() <= MOST_INSTANCES,
            "it has more than {MOST_INSTANCES} MIG instances"
        );
        let modes = state.file(&format!("{dir}/modes"));
        writeln!(modes, "{} {} 0", u8::from(self.is_enabled), u8::from(self.is_pending))?;
        for GpuInstance { id, profile: name, start, memory_mib, compute } in &self.instances {
            let profile = self.profiles.iter().find(|profile| profile.name == *name);
            let profile = profile.with_context(|| format!("it has no MIG profile {name:.40}"))?;
            ensure!(
                *id < 15 && compute.keys().all(|id| (*id as usize) < MOST_INSTANCES),
                "its MIG instance {id} has an ID that no GPU gives"
            );
            let start = start.or_else(|| profile.start_of(*id)).unwrap_or(0);
            let slices =
                (0..).take(MOST_INSTANCES).map(|id| compute.get(&id).unwrap_or(&0).to_string());
            let slices = slices.collect::<Vec<_>>().join(" ");
            writeln!(modes, "{id} {} {start} {memory_mib} {slices}", profile.id)?;
        }
        Ok(())
    }
}

/// The content of each state file, by its path.
#[derive(Default)]
pub struct State(BTreeMap<String, String>);

impl State {
    /// NVML lists the GPUs in this order.
    pub fn of(boards: &[Board]) -> Result<Self> {
        ensure!(boards.len() <= MOST_GPUS, "it has more than {MOST_GPUS} GPUs");
        let (mut state, mut seen) = (Self::default(), BTreeSet::new());
        state.file("nvml-gpus");
        state.file("nvml-lock");
        for board in boards {
            let address = board.bus_id.in_sysfs();
            ensure!(seen.insert(board.bus_id), "it has two GPUs at {address}");
            board.add_to(&mut state).with_context(|| format!("GPU {address}"))?;
        }
        Ok(state)
    }

    /// A fault of the whole library.
    pub fn fail(&mut self, function: &str, action: &str) {
        self.file("nvml-faults").push_str(&format!("{function} {action}\n"));
    }

    fn file(&mut self, name: &str) -> &mut String {
        self.0.entry(name.into()).or_default()
    }

    pub fn write(&self, tree: &Tree) -> Result<()> {
        self.0.iter().try_for_each(|(name, text)| tree.write(format!("{STATE}/{name}"), text))
    }
}

fn line(text: &str) -> Result<&str> {
    ensure!(
        !text.trim().is_empty()
            && text.len() <= MOST_TEXT_BYTES
            && !text.contains(char::is_control),
        "{:?} is not one line of 1 to {MOST_TEXT_BYTES} bytes",
        format!("{text:.100}")
    );
    Ok(text)
}

fn word(text: &str) -> Result<&str> {
    ensure!(!line(text)?.contains(' '), "{text:?} is not one word");
    Ok(text)
}
