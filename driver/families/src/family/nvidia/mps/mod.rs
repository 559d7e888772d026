//! Limits on compute through NVIDIA's Multi-Process Service (MPS).
//!
//! Each GPU that has holders of such shares has a control daemon of its own, so that a fault stays
//! with that GPU. CUDA runs with no limit, and no error, when it finds no daemon. The GPU's compute
//! mode prevents that: it admits only the MPS server while the daemon runs, and nothing otherwise.

pub mod daemon;

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::service::RunDir;
use polydra_model::{
    Device, Edits, HeldShares, Host, HostError, Journal, Limit, Mount, Unsupported, replica_name,
};

use super::install::Install;
use super::journal::Entry;
use super::nvml::Gpu;

/// How many clients an MPS server takes.
pub const MOST_SHARES: u32 = 48;
pub const NOT_ON_MIG: &str = "MPS divides only whole GPUs, and a MIG instance has compute units of \
                              its own already";
/// GPUs before Volta have MPS, but no limit on a client's threads.
const FIRST_CAPABILITY: (i32, i32) = (7, 0);
/// Where a container has the daemon's sockets.
const SOCKETS: &str = "/run/nvidia-mps";

/// Why MPS cannot divide a GPU, whatever the number of shares, for each such GPU.
pub fn obstacles(
    host: &Host,
    install: &Install,
    gpus: &[(Device, &Gpu)],
) -> BTreeMap<String, String> {
    let missing = daemon::Programs::find(host, install).err();
    let obstacle = |(whole, gpu): &(Device, &Gpu)| {
        let is_old = gpu.capability.is_none_or(|capability| capability < FIRST_CAPABILITY);
        let of_age = is_old.then(|| "MPS limits compute only from compute capability 7.0".into());
        Some((whole.name.clone(), of_age.or(missing.clone())?))
    };
    gpus.iter().filter_map(obstacle).collect()
}

/// Whether the config has this device's shares limited by MPS.
pub fn divides(device: &Device) -> bool {
    device.limits.compute != Limit::None
}

pub fn limit(
    device: &Device,
    shares: u32,
    obstacle: Option<&String>,
) -> Result<Limit, Unsupported> {
    if device.parent.is_some() {
        return Err(Unsupported::new(format!(
            "{NOT_ON_MIG}; leave limitCompute out for instances, or use the GPU without MIG"
        )));
    }
    if shares > MOST_SHARES {
        return Err(Unsupported::new(format!(
            "MPS can divide a GPU into 2 to {MOST_SHARES} shares, not {shares}"
        )));
    }
    obstacle.map_or(Ok(Limit::PerProcess), |obstacle| Err(Unsupported::new(obstacle)))
}

/// Makes a container a client of its GPU's daemon.
///
/// A process can be a client of only one daemon, which gives each client the same part of its GPU.
/// So a container with more than one share would get less than it asked for.
pub fn client_edits(held: &[HeldShares]) -> Result<Edits, HostError> {
    let too_many = || {
        HostError::new(
            "under MPS a container can have one share of one GPU, and no other GPU; ask for 1, or \
             for whole GPUs",
        )
    };
    let [HeldShares { device, shares }] = held else { return Err(too_many()) };
    let [share] = shares.as_slice() else { return Err(too_many()) };
    let dir = RunDir::on_host(&device.name);
    let mut edits = Edits {
        env: [(daemon::PIPE_VARIABLE.into(), SOCKETS.into())].into(),
        mounts: vec![
            Mount { container_path: SOCKETS.into(), host_path: dir.sockets(), writable: false },
            Mount {
                container_path: "/dev/shm".into(),
                host_path: dir.shared_memory(),
                writable: true,
            },
        ],
        services: vec![device.name.clone()],
        ..Edits::default()
    };
    // Two requests for shares of one GPU then differ in a variable, so the hook refuses a container
    // that has both.
    let replica = replica_name(&device.name, share.replica.unwrap_or_default());
    edits.env.insert("POLYDRA_MPS_SHARE".into(), replica);
    if share.limits.memory == Limit::Advisory {
        let unknown = || HostError::new("the size of its memory is no longer known");
        let mebibytes = share.of_memory(device.memory.bytes.ok_or_else(unknown)?) >> 20;
        // The daemon has only this GPU, so its index is 0.
        edits.env.insert("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT".into(), format!("0={mebibytes}M"));
    }
    Ok(edits)
}

/// The GPUs whose compute mode we have changed, or are about to.
pub fn gpus_in(journal: Option<&Journal>) -> BTreeSet<String> {
    let Some(journal) = journal else { return BTreeSet::new() };
    let has_mps = |device: &String| Entry::read(journal, device).is_ok_and(|entry| entry.has_mps);
    journal.devices().into_iter().filter(has_mps).collect()
}

#[cfg(test)]
mod tests {
    use polydra_model::{Memory, Share};

    use super::*;

    #[test]
    fn a_refusal_names_the_valid_choices() {
        let gpu = Device::new("nvidia", "a");
        let refusal = |device, shares| limit(device, shares, None).unwrap_err().to_string();
        assert!(limit(&gpu, 48, None).is_ok());
        assert!(refusal(&gpu, 49).contains("2 to 48 shares, not 49"));
        assert!(refusal(&gpu.part("1g.5gb", "0"), 2).contains("leave limitCompute out"));
    }

    #[test]
    fn a_container_has_one_share_and_a_variable_only_for_memory_that_no_driver_limits() {
        let memory = Memory::on_board(Some(80 << 30), None);
        let device = &Device { memory, ..Device::new("nvidia", "a") };
        let of = |shares| HeldShares { device, shares };
        for (limit, expected) in
            [(Limit::Advisory, Some("0=27306M")), (Limit::Enforced, None), (Limit::None, None)]
        {
            let mut share = Share::of_replica(0, 3);
            share.limits.memory = limit;
            let env = client_edits(&[HeldShares { device, shares: vec![&share] }]).unwrap().env;
            assert_eq!(env.get("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT").map(String::as_str), expected);
        }
        let (share, other) = (Share::of_replica(0, 3), Share::of_replica(1, 3));
        let env = |share| client_edits(&[of(vec![share])]).unwrap().env;
        assert_ne!(env(&share), env(&other), "the hook could not tell two requests from one");
        assert!(client_edits(&[of(vec![&share, &share])]).is_err());
        assert!(client_edits(&[of(vec![&share]), of(Vec::new())]).is_err());
    }
}
