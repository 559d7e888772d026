//! What may be true of a node's containers at one moment.

use std::collections::BTreeSet;

use polydra_sim::nvidia::Modes;

use crate::hosts::{FUNCTIONS, Host, SHARES, Splits, Use};
use crate::report::Broken;
use crate::workload::Ask;

#[derive(Debug)]
pub struct Holder {
    /// The process's ID on the node.
    pub process: String,
    pub pod: String,
    pub ask: Ask,
    /// The minor numbers of its NVIDIA GPUs.
    pub gpus: BTreeSet<u32>,
    /// The minor numbers of its MIG capability nodes.
    pub capabilities: BTreeSet<u32>,
    /// The minor numbers of its render nodes, which are AMD's and Intel's.
    pub render_nodes: BTreeSet<u32>,
    /// Whether it has the node of the Neuron chip.
    pub has_chip: bool,
    /// The core of that chip that it is told to use.
    pub core: Option<String>,
}

/// Each rule that these holders break, with the details. `modes` are by the GPUs' minor numbers.
pub fn violations(
    host: &Host,
    holders: &[Holder],
    modes: &[Modes],
    splits: Option<&Splits>,
) -> Vec<(Broken, String)> {
    let mut found = Vec::new();
    let is_right = |holder: &Holder| {
        has_what_it_asked(host, holder, modes)
            && has_its_render_nodes(host, holder, splits)
            && has_its_chip(host, holder)
    };
    for holder in holders.iter().filter(|holder| !is_right(holder)) {
        let Holder { pod, ask, gpus, capabilities, render_nodes, has_chip, core, .. } = holder;
        let detail = format!(
            "{pod} asked for {ask:?}, and has GPUs {gpus:?}, capabilities {capabilities:?}, \
             render nodes {render_nodes:?} in {splits:?}, chip {has_chip}, core {core:?}"
        );
        found.push((Broken::WrongDevices, detail));
    }
    for (usage, minor) in host.gpus.iter().zip(0..) {
        let users = pods_with(holders, |holder| holder.gpus.contains(&minor));
        if users.len() > 1 && !may_share(*usage, &users) {
            let broken = match usage {
                Use::Whole => Broken::HeldTwice,
                Use::Shared | Use::Mps => Broken::Overshared,
                // Two pods that each have all of it break no rule of partitions.
                Use::Split if users.iter().all(|user| user.capabilities.is_empty()) => {
                    Broken::HeldTwice
                }
                Use::Split => Broken::PartHeldTwice,
            };
            found.push((broken, format!("GPU {minor} is in {}", names(&users))));
        }
    }
    for minor in BTreeSet::from_iter(holders.iter().flat_map(|holder| &holder.render_nodes)) {
        let users = pods_with(holders, |holder| holder.render_nodes.contains(minor));
        if users.len() > 1 {
            found.push((Broken::HeldTwice, format!("renderD{minor} is in {}", names(&users))));
        }
    }
    let users = pods_with(holders, |holder| holder.has_chip);
    let cores = BTreeSet::from_iter(users.iter().filter_map(|user| user.core.as_ref()));
    if users.len() > cores.len().max(1) {
        found.push((Broken::HeldTwice, format!("a Neuron core is in {}", names(&users))));
    }
    found
}

/// One process of each pod that has the device.
fn pods_with(holders: &[Holder], has_device: impl Fn(&Holder) -> bool) -> Vec<&Holder> {
    let mut users: Vec<_> = holders.iter().filter(|holder| has_device(holder)).collect();
    users.sort_by_key(|holder| &holder.pod);
    users.dedup_by_key(|holder| &holder.pod);
    users
}

fn names(holders: &[&Holder]) -> String {
    Vec::from_iter(holders.iter().map(|holder| holder.pod.as_str())).join(" and ")
}

fn may_share(usage: Use, holders: &[&Holder]) -> bool {
    match usage {
        Use::Whole => false,
        Use::Shared => {
            let apis = BTreeSet::from_iter(holders.iter().map(|holder| holder.ask.is_claim()));
            apis.len() == 1 && holders.iter().map(|holder| shares(holder)).sum::<usize>() <= SHARES
        }
        Use::Mps => holders.len() <= SHARES,
        Use::Split => {
            let mut taken = BTreeSet::new();
            holders.iter().all(|holder| {
                let capabilities = &holder.capabilities;
                !capabilities.is_empty() && capabilities.iter().all(|minor| taken.insert(minor))
            })
        }
    }
}

/// How many shares the pod has of the node's one shared GPU. Each of its other GPUs counts as one
/// of the devices that it asked for.
pub fn shares(holder: &Holder) -> usize {
    match holder.ask {
        Ask::Shares(count) => count,
        Ask::Old(count) => (count + 1).saturating_sub(holder.gpus.len()),
        _ => SHARES,
    }
}

fn has_what_it_asked(host: &Host, holder: &Holder, modes: &[Modes]) -> bool {
    let gpu = |minor: &u32| Some((*host.gpus.get(*minor as usize)?, modes.get(*minor as usize)?));
    let Some(gpus) = holder.gpus.iter().map(gpu).collect::<Option<Vec<_>>>() else { return false };
    let usages: Vec<_> = gpus.iter().map(|(usage, _)| *usage).collect();
    let are_whole = holder.capabilities.is_empty() && gpus.iter().all(|(_, modes)| !modes.mig);
    match &holder.ask {
        Ask::Class(_)
        | Ask::OldAmd(_)
        | Ask::AmdPart(_)
        | Ask::AmdUnsplit
        | Ask::Function
        | Ask::Chip
        | Ask::Core
        | Ask::OldChip => are_whole && usages.is_empty(),
        Ask::Whole => are_whole && usages == [Use::Whole],
        Ask::Unsplit => are_whole && usages == [Use::Split],
        Ask::Shares(_) => are_whole && usages == [Use::Shared],
        Ask::MpsShare => are_whole && usages == [Use::Mps],
        Ask::Everything => {
            are_whole && usages.iter().eq(host.gpus.iter().filter(|usage| **usage != Use::Mps))
        }
        Ask::Old(count) if usages.contains(&Use::Shared) => {
            are_whole && usages.len() <= *count && shares(holder) <= SHARES
        }
        Ask::Old(count) => are_whole && usages.len() == *count,
        Ask::Part(profile) => {
            let ([(Use::Split, modes)], Some(minor)) = (&gpus[..], holder.gpus.first()) else {
                return false;
            };
            // The driver's numbering of a GPU instance and its first compute instance.
            modes.instances.iter().any(|(id, instance)| {
                let expected = BTreeSet::from([3, 4].map(|first| first + minor * 135 + id * 9));
                expected == holder.capabilities
                    && instance.profile == *profile
                    && instance.compute_instances == 1
            })
        }
    }
}

fn has_its_chip(host: &Host, holder: &Holder) -> bool {
    let core = holder.core.as_deref();
    match holder.ask {
        Ask::Core => holder.has_chip && matches!(core, Some("0" | "1")),
        Ask::Chip | Ask::OldChip => holder.has_chip && core.is_none(),
        Ask::Everything => holder.has_chip == host.has_other_vendors() && core.is_none(),
        _ => !holder.has_chip,
    }
}

/// Whether the holder has the AMD and Intel devices that it asked for, and they exist in that form.
/// Parts of two modes cannot both pass, since the GPU is in only one.
fn has_its_render_nodes(host: &Host, holder: &Holder, splits: Option<&Splits>) -> bool {
    let Some(Splits { amd_mode, functions: enabled }) = splits else {
        return holder.render_nodes.is_empty();
    };
    let of_parts = host.part_minors();
    let wholes = holder.render_nodes.range(..of_parts.start).count();
    let parts = Vec::from_iter(holder.render_nodes.range(of_parts.clone()));
    let functions = holder.render_nodes.range(host.function_minors()).count();
    let (wanted, mode) = match &holder.ask {
        Ask::Class(count) => ([*count, 0, 0], "spx"),
        Ask::OldAmd(count) => {
            ([count.saturating_sub(parts.len()), parts.len().min(*count), 0], "spx")
        }
        Ask::AmdPart(mode) => ([0, 1, 0], mode.as_str()),
        Ask::AmdUnsplit => ([0, 1, 0], "spx"),
        Ask::Function => ([0, 0, 1], "spx"),
        Ask::Everything => ([host.amd_buses.len(), 1, FUNCTIONS.into()], "spx"),
        _ => ([0; 3], "spx"),
    };
    let count = match mode {
        "spx" => 1,
        "dpx" => 2,
        "qpx" => 4,
        _ => 8,
    };
    [wholes, parts.len(), functions] == wanted
        && holder.render_nodes.len() == wanted.iter().sum::<usize>()
        && parts.iter().all(|minor| amd_mode == mode && **minor < of_parts.start + count)
        && (functions == 0 || *enabled == FUNCTIONS)
}
