//! An H100 for unit tests.

use polydra_model::Device;

use crate::family::nvidia::nvml::{GpuInstance, MigIds, MigInstance, MigState, Placement, Profile};

pub fn whole() -> Device {
    Device::new("nvidia", "a")
}

pub fn spot(profile: &str, start: u32) -> Placement {
    Placement { profile: profile.into(), start }
}

pub fn h100() -> MigState {
    let profile = |(name, most, size, starts): (&str, u32, u32, &[u32])| Profile {
        name: name.into(),
        id: 0,
        compute_slices: name[..1].parse().unwrap(),
        most,
        memory_bytes: u64::from(size) * (9984 << 20),
        size,
        starts: starts.into(),
    };
    let profiles = [
        ("1g.10gb", 7, 1, &[0, 1, 2, 3, 4, 5, 6][..]),
        ("2g.20gb", 3, 2, &[0, 2, 4]),
        ("3g.40gb", 2, 4, &[0, 4]),
        ("4g.40gb", 1, 4, &[0]),
        ("7g.80gb", 1, 8, &[0]),
        ("1g.10gb+me", 1, 1, &[0, 1, 2, 3, 4, 5, 6]),
        ("1g.20gb", 4, 2, &[0, 2, 4, 6]),
    ];
    MigState {
        uuid: "GPU-a".into(),
        is_capable: true,
        is_switchable: true,
        profiles: profiles.map(profile).into(),
        ..MigState::default()
    }
}

/// With one compute instance that fills it.
pub fn instance(profile: &str, start: u32) -> GpuInstance {
    let compute = MigInstance {
        index: start,
        ids: MigIds { gpu_instance: start, compute_instance: 0 },
        uuid: format!("MIG-{start}"),
        name: format!("NVIDIA H100 MIG {profile}"),
        memory_bytes: None,
    };
    GpuInstance { id: start, spot: spot(profile, start), compute: vec![compute] }
}

pub fn h100_with(instances: &[GpuInstance]) -> MigState {
    MigState { is_enabled: true, is_pending: true, instances: instances.into(), ..h100() }
}
