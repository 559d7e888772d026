//! The MIG state that the stand-in NVML keeps, as an admin, a reboot or a test reaches it.

use std::collections::BTreeMap;
use std::fs::{self, File};

use anyhow::{Context, Result, bail, ensure};

use super::gpu::{Gpu, Instance};
use super::profiles;
use crate::tree::STATE;
use crate::{Load, Tree};

pub(super) const CAPABILITIES: &str = "proc/driver/nvidia/capabilities";

/// The state of one GPU that NVML or `nvidia-smi` can change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Modes {
    /// Whether it is in MIG mode.
    pub mig: bool,
    /// Whether it is to be in MIG mode after its next reset.
    pub pending_mig: bool,
    /// 0 for the default, then short, medium and long.
    pub time_slice: u32,
    /// Its GPU instances, by ID.
    pub instances: BTreeMap<u32, GpuInstance>,
}

/// One GPU instance that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuInstance {
    /// The name of its profile.
    pub profile: String,
    /// The memory slice at which it starts.
    pub start: u32,
    /// How many compute instances it has.
    pub compute_instances: usize,
}

pub(super) fn dir(bus: u8) -> String {
    format!("{STATE}/nvml/{bus:02x}")
}

fn lock(tree: &Tree) -> Result<File> {
    let file = File::create(tree.path(STATE).join("nvml-lock"))?;
    file.lock()?;
    Ok(file)
}

pub(super) fn install(tree: &Tree, gpus: &[Gpu]) -> Result<()> {
    let _lock = lock(tree)?;
    tree.remove(CAPABILITIES)?;
    for gpu in gpus {
        tree.remove(dir(gpu.bus))?;
        let lines: String = profiles::of(gpu.memory_mib, gpu.capability)
            .iter()
            .map(profiles::Profile::line)
            .collect();
        tree.write(format!("{}/profiles", dir(gpu.bus)), lines)?;
        fs::create_dir_all(tree.path(format!("{CAPABILITIES}/gpu{}/mig", gpu.minor)))?;
        let mode = u8::from(gpu.mig.is_some());
        let lines = instance_lines(tree, gpu, gpu.mig.as_deref().unwrap_or_default())?;
        tree.write(format!("{}/modes", dir(gpu.bus)), format!("{mode} {mode} 0\n{lines}"))?;
    }
    Ok(())
}

/// The state file's lines for these instances. It also writes their capabilities, which have no
/// nodes in `/dev`, as on a host where nothing has opened them yet.
fn instance_lines(tree: &Tree, gpu: &Gpu, instances: &[Instance]) -> Result<String> {
    let (profiles, mut lines) = (profiles::of(gpu.memory_mib, gpu.capability), BTreeMap::new());
    for &(name, gi, ci, mib) in instances {
        let (share, shape) =
            name.split_once("c.").map_or((None, name), |(share, shape)| (Some(share), shape));
        let profile = profiles.iter().find(|profile| profile.name == shape);
        let profile = profile.with_context(|| format!("{} has no {shape}", gpu.product))?;
        let start = profile.start_of(gi).with_context(|| format!("no {shape} has ID {gi}"))?;
        let head = format!("{gi} {} {start} {mib}", profile.id);
        let (_, slices) = lines.entry(gi).or_insert((head, [0; 7]));
        *slices.get_mut(ci as usize).context("compute instances have IDs up to 6")? =
            share.map_or(Ok(profile.compute_slices), str::parse)?;
        add_capabilities(tree, gpu.minor, gi, ci)?;
    }
    let line = |(head, slices): (String, [u32; 7])| {
        format!("{head} {}\n", slices.map(|count| count.to_string()).join(" "))
    };
    Ok(lines.into_values().map(line).collect())
}

pub(super) fn add_capabilities(tree: &Tree, gpu_minor: u32, gi: u32, ci: u32) -> Result<()> {
    let dir = format!("{CAPABILITIES}/gpu{gpu_minor}/mig/gi{gi}");
    let gi_minor = 3 + gpu_minor * 135 + gi * 9;
    for (dir, minor) in [(format!("{dir}/ci{ci}"), gi_minor + 1 + ci), (dir, gi_minor)] {
        let text = format!("DeviceFileMinor: {minor}\nDeviceFileMode: 292\nDeviceFileModify: 1");
        tree.facts(&dir, &[("access", &text)])?;
    }
    Ok(())
}

/// What an admin does by hand: turns MIG mode on, and makes these beside the instances that exist.
pub fn add_instances(tree: &Tree, gpu: &Gpu, instances: &[Instance]) -> Result<()> {
    let _lock = lock(tree)?;
    let (path, taken) = (format!("{}/modes", dir(gpu.bus)), modes(tree, gpu.bus)?.instances);
    ensure!(instances.iter().all(|(_, gi, ..)| !taken.contains_key(gi)), "its place is taken");
    let old = fs::read_to_string(tree.path(&path))?;
    let old = old.split_once('\n').unwrap_or_default().1;
    tree.write(path, format!("1 1 0\n{old}{}", instance_lines(tree, gpu, instances)?))
}

/// Reads the present state of the GPU on this bus.
pub fn modes(tree: &Tree, bus: u8) -> Result<Modes> {
    let read = |name| fs::read_to_string(tree.path(dir(bus)).join(name)).context("no such GPU");
    let (profiles, text) = (read("profiles")?, read("modes")?);
    let name = |id: u32| {
        let line = profiles.lines().find(|line| line.split(' ').nth(1) == Some(&id.to_string()));
        line.and_then(|line| line.rsplit(' ').next()).unwrap_or_default().to_owned()
    };
    let mut modes = Modes::default();
    for line in text.lines() {
        match line.split(' ').map(str::parse).collect::<Result<Vec<u32>, _>>()?[..] {
            [mig, pending, time_slice] => {
                (modes.mig, modes.pending_mig, modes.time_slice) =
                    (mig == 1, pending == 1, time_slice);
            }
            [id, profile, start, _, ref compute @ ..] => {
                let compute_instances = compute.iter().filter(|slices| **slices > 0).count();
                let instance = GpuInstance { profile: name(profile), start, compute_instances };
                ensure!(modes.instances.insert(id, instance).is_none(), "two have ID {id}");
            }
            _ => bail!("cannot read {line:?}"),
        }
    }
    Ok(modes)
}

/// Reboots the host, which removes instances, loads and time slices. An Ampere GPU takes its
/// pending mode, and later GPUs leave MIG mode.
pub fn reboot(tree: &Tree) -> Result<()> {
    let _lock = lock(tree)?;
    tree.write("proc/sys/kernel/random/boot_id", fs::read("/proc/sys/kernel/random/uuid")?)?;
    for line in fs::read_to_string(tree.path(STATE).join("nvml-gpus"))?.lines() {
        let [bus_id, _, minor, _, _, capability, ..] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            bail!("cannot read {line:?}");
        };
        let bus = u8::from_str_radix(bus_id.split(':').nth(1).unwrap_or_default(), 16)?;
        let before = modes(tree, bus)?;
        let mode = u8::from(before.pending_mig && capability == "8.0");
        tree.write(format!("{}/modes", dir(bus)), format!("{mode} {mode} 0\n"))?;
        tree.remove(format!("{}/load", dir(bus)))?;
        tree.remove(format!("{}/compute-mode", dir(bus)))?;
        for id in before.instances.keys() {
            tree.remove(format!("{}/load-{id}", dir(bus)))?;
            tree.remove(format!("{CAPABILITIES}/gpu{minor}/mig/gi{id}"))?;
        }
    }
    Ok(())
}

/// `part` is the end of a published name, such as `1g-10gb-7-0` or `1g-10gb-at3`. An instance or
/// GPU with a process is busy, and NVML refuses to destroy or switch it.
pub fn set_load(tree: &Tree, bus: u8, part: Option<&str>, load: &Load) -> Result<()> {
    let instances = modes(tree, bus)?.instances;
    let is_named = |part: &str, id: u32, instance: &GpuInstance| {
        let shape = instance.profile.replace(['.', '+'], "-");
        part == format!("{shape}-at{}", instance.start)
            || part
                .rsplit_once('-')
                .is_some_and(|(start, _)| start.ends_with(&format!("{shape}-{id}")))
    };
    let file = match part {
        None => "load".to_owned(),
        Some(part) => {
            let found = instances.iter().find(|(id, instance)| is_named(part, **id, instance));
            format!("load-{}", found.context("it has no such MIG instance now")?.0)
        }
    };
    let (percent, milliwatts) = (load.utilization * 100.0, load.power_watts * 1e3);
    let Load { processes, memory_bytes, .. } = load;
    let celsius = load.temperature_celsius.max(0.0);
    tree.write(
        format!("{}/{file}", dir(bus)),
        format!("{percent:.0} {processes} {milliwatts:.0} {celsius:.0} {memory_bytes}\n"),
    )
}

/// When, relative to a change, the stand-in kills a process.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    /// Before the change has any effect.
    Before,
    /// After the change, and before its caller hears of it.
    After,
}

/// Has the stand-in kill this process at the `nth` change, from 1, that it or its children ask for.
pub fn kill_at(tree: &Tree, process: u32, moment: Moment, nth: usize) -> Result<()> {
    kill_at_change_by(tree, process, process, moment, nth)
}

/// As [`kill_at`], and the changes that the children of `helper` ask for count too.
pub fn kill_at_change_by(
    tree: &Tree,
    process: u32,
    helper: u32,
    moment: Moment,
    nth: usize,
) -> Result<()> {
    let moment = format!("{moment:?}").to_lowercase();
    tree.write(format!("{STATE}/nvml-kill"), format!("{process} {nth} {moment} {helper}\n"))
}

/// The changes that were made through NVML, in lines such as `18 create-gi 2` and `18 mig-mode 0`.
pub fn journal(tree: &Tree) -> Vec<String> {
    let text = fs::read_to_string(tree.path(STATE).join("nvml-journal")).unwrap_or_default();
    text.lines().map(Into::into).collect()
}
