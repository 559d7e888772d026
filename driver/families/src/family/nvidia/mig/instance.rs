//! One MIG instance as a device, and the nodes that open it.

use polydra_model::host::{fact, field};
use polydra_model::{Device, DeviceNode, Host, HostError, Interconnect, Memory, NodeSource};

use crate::family::nvidia::nvml::{MigIds, MigInstance};

const MAX_PROFILE_BYTES: usize = 24;

/// Describes an instance that we did not make. It fails if the instance's name has no profile in
/// it.
pub fn describe(
    whole: &Device,
    instance: &MigInstance,
    all: &[MigInstance],
) -> Result<Device, String> {
    let profile = profile_of(instance)
        .ok_or_else(|| format!("NVML gives no MIG profile in {:?}", instance.name))?;
    let MigIds { gpu_instance, compute_instance } = instance.ids;
    let in_same_gpu_instance = all.iter().filter(|other| other.ids.gpu_instance == gpu_instance);
    let part = whole.part(profile, &format!("{gpu_instance}-{compute_instance}"));
    Ok(Device {
        id: instance.uuid.clone(),
        // Compute instances of one GPU instance draw on the same memory.
        shared: in_same_gpu_instance.count() > 1,
        ..as_instance(part, instance.memory_bytes)
    })
}

pub fn profile_of(instance: &MigInstance) -> Option<&str> {
    instance
        .name
        .rsplit_once("MIG ")
        .map(|(_, profile)| profile)
        .filter(|profile| can_be_named(profile))
}

pub fn can_be_named(profile: &str) -> bool {
    profile.is_ascii() && profile.len() <= MAX_PROFILE_BYTES
}

pub fn as_instance(part: Device, memory_bytes: Option<u64>) -> Device {
    let nominal_gib =
        part.partition.split('.').find_map(|word| word.split_once("gb")?.0.parse().ok());
    Device {
        memory: Memory::on_board(memory_bytes, nominal_gib),
        // CUDA has no peer access between instances.
        interconnect: Interconnect::Pcie,
        island: None,
        fabric: None,
        ..part
    }
}

/// The two capability nodes that open an instance. They are given by number, because a host creates
/// them only on first use.
pub fn capability_nodes(
    host: &Host,
    gpu_minor: u32,
    ids: MigIds,
) -> Result<Vec<DeviceNode>, HostError> {
    let drivers = fact(&host.path("/proc/devices")).unwrap_or_default();
    let major =
        drivers.lines().find_map(|line| line.trim().strip_suffix(" nvidia-caps")?.parse().ok());
    let major = major.ok_or_else(|| HostError::new("/proc/devices does not list nvidia-caps"))?;
    let gpu_instance =
        format!("/proc/driver/nvidia/capabilities/gpu{gpu_minor}/mig/gi{}", ids.gpu_instance);
    let compute_instance = format!("{gpu_instance}/ci{}", ids.compute_instance);
    let node = |dir: String| {
        let minor = fact(&host.path(format!("{dir}/access")))
            .and_then(|text| field(&text, "DeviceFileMinor", ':')?.parse().ok());
        let minor = minor.ok_or_else(|| {
            HostError::new(format!("its MIG instance is gone: {dir}/access gives no minor number"))
        })?;
        Ok(DeviceNode {
            container_path: format!("/dev/nvidia-caps/nvidia-cap{minor}").into(),
            source: NodeSource::Number { major, minor },
        })
    };
    [gpu_instance, compute_instance].into_iter().map(node).collect()
}
