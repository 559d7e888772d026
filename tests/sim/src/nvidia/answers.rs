//! Makes the stand-in NVML give the answers that `polydra capture` recorded. A field that an
//! earlier release did not record takes its default, and one that a later release added is passed
//! over.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::board::{Board, BusId, GpuInstance, Mig, State, slices_in};
use super::profiles::Profile;
use crate::Tree;

const NVML: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libnvidia-ml.so.1"));
const NOT_SUPPORTED: &str = "3";
const UNKNOWN: &str = "999";

/// The function that gives each fact, by the fact's name in a report.
const FUNCTIONS: &[(&str, &str)] = &[
    ("UUID", "nvmlDeviceGetUUID"),
    ("minor number", "nvmlDeviceGetMinorNumber"),
    ("name", "nvmlDeviceGetName"),
    ("memory", "nvmlDeviceGetMemoryInfo"),
    ("compute capability", "nvmlDeviceGetCudaComputeCapability"),
    ("ECC mode", "nvmlDeviceGetEccMode"),
    ("MIG mode", "nvmlDeviceGetMigMode"),
    ("MIG instances", "nvmlDeviceGetMaxMigDeviceCount"),
    ("virtualization mode", "nvmlDeviceGetVirtualizationMode"),
    ("ECC counters", "nvmlDeviceGetTotalEccErrors"),
    ("remapped rows", "nvmlDeviceGetRemappedRows"),
    ("retired pages", "nvmlDeviceGetRetiredPagesPendingStatus"),
    ("NVLink fabric", "nvmlDeviceGetGpuFabricInfo"),
    ("compute mode", "nvmlDeviceGetComputeMode"),
    ("energy counter", "nvmlDeviceGetTotalEnergyConsumption"),
    ("recovery action", "nvmlDeviceGetFieldValues"),
    ("XID events", "nvmlDeviceRegisterEvents"),
];

/// The action that makes NVML's start fail with these words.
const FAILURES: &[(&str, &str)] = &[
    ("did not answer", "hang"),
    ("crashed", "crash"),
    ("does not have permission", "4"),
    ("driver is not loaded", "9"),
    ("fell off the bus", "15"),
    ("blocked by the operating system", "17"),
    ("version mismatch", "18"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    report: Report,
    failure: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    gpus: Vec<Gpu>,
    /// The place in NVML's list, and the return code unless the call hung.
    unopened: Vec<(u32, Option<u32>)>,
    cuda_version: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    index: u32,
    bus_id: String,
    device_id: u16,
    uuid: Option<String>,
    minor: Option<u32>,
    product: Option<String>,
    memory_bytes: Option<u64>,
    capability: Option<(u8, u8)>,
    ecc: bool,
    mig_capable: Option<bool>,
    mig_enabled: bool,
    mig_instances: Vec<ComputeInstance>,
    nvlink_peers: Vec<String>,
    fabric: Option<Fabric>,
    is_virtual: Option<bool>,
    compute_mode: Option<u32>,
    vbios: Option<String>,
    health: Health,
    refusals: BTreeMap<String, u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fabric {
    state: u8,
    status: u32,
    cluster_uuid: Option<String>,
    clique_id: u32,
    health_mask: u32,
    health_summary: u8,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Health {
    uncorrected_errors: Option<u64>,
    remap_failed: bool,
    remap_pending: bool,
    retirement_pending: bool,
    recovery_action: Option<u64>,
    energy: Option<u64>,
}

#[derive(Deserialize)]
struct ComputeInstance {
    ids: Ids,
    uuid: String,
    name: String,
    memory_bytes: Option<u64>,
}

#[derive(Deserialize)]
struct Ids {
    gpu_instance: u32,
    compute_instance: u32,
}

/// The MIG state of a GPU that the config splits.
#[derive(Deserialize)]
struct Inspection {
    bus_id: String,
    state: Option<MigState>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MigState {
    is_enabled: bool,
    is_pending: bool,
    profiles: Vec<InspectedProfile>,
    instances: Vec<InspectedInstance>,
}

#[derive(Deserialize)]
struct InspectedProfile {
    name: String,
    id: u32,
    compute_slices: u32,
    most: u32,
    memory_bytes: u64,
    size: u8,
    starts: Vec<u32>,
}

#[derive(Deserialize)]
struct InspectedInstance {
    id: u32,
    spot: Placement,
}

#[derive(Deserialize)]
struct Placement {
    profile: String,
    start: u32,
}

/// `answers` are those whose source starts with `nvml`, in order. The captured files are in the
/// tree.
pub fn replay(tree: &Tree, answers: &[(String, Value)]) -> Result<()> {
    let Some(state) = state_of(answers).context("NVML's answers cannot be replayed")? else {
        return Ok(());
    };
    state.write(tree)?;
    let of_module = answers.iter().rfind(|(source, _)| source == "nvml-fabric-manager");
    if let Some(status) = of_module.and_then(|(_, answer)| answer.get("status")?.as_u64()) {
        super::set_fabric_manager(tree, status)?;
    }
    put_stand_in(tree)
}

fn state_of(answers: &[(String, Value)]) -> Result<Option<State>> {
    let from = |wanted| {
        answers.iter().filter(move |(source, _)| source == wanted).map(|(_, answer)| answer)
    };
    let Some(Answer { report, failure }) =
        from("nvml").next_back().map(Answer::deserialize).transpose()?
    else {
        return Ok(None);
    };
    let mut inspections = BTreeMap::new();
    for inspection in from("nvml-mig").map(Inspection::deserialize) {
        let Inspection { bus_id, state } = inspection?;
        inspections.insert(bus_id.parse::<BusId>()?, state);
    }
    let mut boards = BTreeMap::new();
    for gpu in &report.gpus {
        let mut board = board_of(gpu)?;
        board.set("cuda-version", report.cuda_version);
        let inspection = inspections.remove(&board.bus_id);
        set_mig(&mut board, gpu, inspection)?;
        ensure!(boards.insert(gpu.index, board).is_none(), "two GPUs have index {}", gpu.index);
    }
    for (index, code) in report.unopened {
        // Nothing is known of it, so it gets an address that no machine has.
        let bus_id = BusId { domain: u32::MAX - index, ..BusId::default() };
        let action = code.map_or("hang".into(), |code| code.to_string());
        let faults = vec![("nvmlDeviceGetHandleByIndex", action)];
        let mut board = Board { bus_id, faults, ..board_with_no_names() };
        board.set("cuda-version", report.cuda_version);
        boards.insert(index, board);
    }
    let mut state = State::of(&Vec::from_iter(boards.into_values()))?;
    if report.cuda_version.is_none() {
        state.fail("nvmlSystemGetCudaDriverVersion", NOT_SUPPORTED);
    }
    if let Some(failure) = failure {
        let known = FAILURES.iter().find(|(words, _)| failure.contains(words));
        let function =
            if failure.contains("cannot count") { "nvmlDeviceGetCount" } else { "nvmlInit" };
        state.fail(function, known.map_or(UNKNOWN, |(_, action)| action));
    }
    Ok(Some(state))
}

/// The state files need both texts, even where NVML is to refuse them.
fn board_with_no_names() -> Board {
    Board { uuid: "unknown".into(), product: "unknown".into(), ..Board::default() }
}

fn board_of(gpu: &Gpu) -> Result<Board> {
    let unnamed = board_with_no_names();
    let mut board = Board {
        bus_id: gpu.bus_id.parse()?,
        uuid: gpu.uuid.clone().unwrap_or(unnamed.uuid),
        minor: gpu.minor.unwrap_or(0),
        device_id: gpu.device_id,
        product: gpu.product.clone().unwrap_or(unnamed.product),
        memory_mib: gpu.memory_bytes.unwrap_or(0) >> 20,
        capability: gpu.capability.unwrap_or_default(),
        nvlinks: gpu.nvlink_peers.len(),
        ecc: gpu.ecc,
        ..unnamed
    };
    for (link, peer) in gpu.nvlink_peers.iter().enumerate() {
        board.set(format!("peer-{link}"), Some(if peer.is_empty() { "hidden" } else { peer }));
    }
    if let Some(fabric) = &gpu.fabric {
        board.set("fabric-state", Some(fabric.state));
        board.set("fabric-status", Some(fabric.status));
        board.set("fabric-health", Some(fabric.health_mask));
        board.set("fabric-summary", Some(fabric.health_summary));
        board.set("cluster", fabric.cluster_uuid.as_ref());
        board.set("clique", fabric.cluster_uuid.as_ref().and(Some(fabric.clique_id)));
    }
    board.set("virtualization", gpu.is_virtual.map(|is_virtual| if is_virtual { 2 } else { 0 }));
    board.set("compute-mode", gpu.compute_mode);
    board.set("ecc", gpu.health.uncorrected_errors);
    board.set("remap-failed", gpu.health.remap_failed.then_some(1));
    board.set("remap-pending", gpu.health.remap_pending.then_some(1));
    board.set("retirement-pending", gpu.health.retirement_pending.then_some(1));
    board.set("recovery-action", gpu.health.recovery_action);
    board.set("energy", gpu.health.energy);
    match gpu.vbios.as_ref().filter(|vbios| !vbios.is_empty()) {
        Some(vbios) => board.set("vbios", Some(vbios)),
        None => board.faults.push(("nvmlDeviceGetVbiosVersion", NOT_SUPPORTED.into())),
    }
    let refused = |(fact, function): &(&str, &'static str)| {
        Some((*function, gpu.refusals.get(*fact)?.to_string()))
    };
    board.faults.extend(FUNCTIONS.iter().filter_map(refused));
    Ok(board)
}

/// `inspection` is `None` if discovery made none, and `Some(None)` if it failed.
fn set_mig(board: &mut Board, gpu: &Gpu, inspection: Option<Option<MigState>>) -> Result<()> {
    let mut instances = Vec::<GpuInstance>::new();
    for ComputeInstance { ids, uuid, name, memory_bytes } in &gpu.mig_instances {
        let Ids { gpu_instance: id, compute_instance } = *ids;
        board.set(format!("mig-uuid-{id}-{compute_instance}"), Some(uuid));
        board.set(format!("mig-name-{id}-{compute_instance}"), Some(name));
        let shape = name.rsplit(' ').next().unwrap_or_default();
        let profile = shape.split_once("c.").map_or(shape, |(_, profile)| profile);
        let compute = (compute_instance, slices_in(shape).unwrap_or(1).max(1));
        match instances.iter_mut().find(|instance| instance.id == id) {
            Some(instance) => instance.compute.extend([compute]),
            None => instances.push(GpuInstance {
                id,
                profile: profile.into(),
                start: None,
                memory_mib: memory_bytes.unwrap_or(0) >> 20,
                compute: [compute].into(),
            }),
        }
    }
    if let Some(None) = inspection {
        board.faults.push(("nvmlDeviceGetGpuInstanceProfileInfo", UNKNOWN.into()));
    }
    match inspection.flatten() {
        Some(state) if !state.profiles.is_empty() => board.mig = Some(inspected(state, instances)?),
        other if gpu.mig_capable == Some(true) || gpu.mig_enabled => {
            board.assume_profiles(gpu.mig_enabled, gpu.mig_enabled, instances);
            if other.is_some() {
                board.faults.push(("nvmlDeviceGetGpuInstanceProfileInfo", NOT_SUPPORTED.into()));
            }
        }
        _ => {}
    }
    Ok(())
}

/// Adds what only an inspection gives: each instance's placement, and the instances that have no
/// compute instance.
fn inspected(state: MigState, mut instances: Vec<GpuInstance>) -> Result<Mig> {
    for InspectedInstance { id, spot } in state.instances {
        let (profile, start) = (spot.profile, Some(spot.start));
        match instances.iter_mut().find(|instance| instance.id == id) {
            Some(instance) => (instance.profile, instance.start) = (profile, start),
            None => instances.push(GpuInstance {
                id,
                profile,
                start,
                memory_mib: 0,
                compute: BTreeMap::new(),
            }),
        }
    }
    let profile = |(index, profile): (u32, InspectedProfile)| {
        let InspectedProfile { name, id, compute_slices, most: count, memory_bytes, size, starts } =
            profile;
        ensure!(
            size > 0 && starts.iter().all(|start| *start < 31),
            "the MIG profile {name:.40} has a placement that no GPU has"
        );
        Ok(Profile {
            name,
            index,
            id,
            compute_slices,
            count,
            memory_mib: memory_bytes >> 20,
            size: size.into(),
            starts,
        })
    };
    let profiles = (0..).zip(state.profiles).map(profile).collect::<Result<_>>()?;
    Ok(Mig { is_enabled: state.is_enabled, is_pending: state.is_pending, profiles, instances })
}

/// Puts the stand-in over each copy of NVML in the tree. The library's path in the answers is not
/// used, because it could lead out of the tree.
fn put_stand_in(tree: &Tree) -> Result<()> {
    let mut dirs = vec![PathBuf::new()];
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(tree.path(&dir))?.collect::<Result<Vec<_>, _>>()? {
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            if kind.is_dir() {
                dirs.push(dir.join(name));
            } else if kind.is_file() && name.to_string_lossy().starts_with("libnvidia-ml.so") {
                tree.executable(dir.join(name), NVML)?;
            }
        }
    }
    Ok(())
}
