//! What NVML's counters and states mean.

use polydra_model::{Reason, Signal, Vitals};

use super::fabric;
use super::nvml::Gpu;

const COMPUTE_PROHIBITED: u32 = 2;
const COMPUTE_EXCLUSIVE: u32 = 3;

pub const CODES: &[&str] = &[
    "xid-N",
    "ecc-uncorrected",
    "row-remap-failed",
    "row-remap-pending",
    "page-retirement-pending",
    "recovery-action-N",
    "gpu-lost",
    "reset-required",
    "fabric-not-ready",
    "fabric-failed",
    "fabric-unhealthy",
    "fabric-recovering",
    "fabric-degraded",
    "compute-prohibited",
    "compute-exclusive",
];

pub fn vitals(gpu: &Gpu) -> Vitals {
    let health = &gpu.health;
    let mut signals = Vec::from_iter(gpu.fabric.as_ref().and_then(fabric::signal));
    let mut add =
        |reason, code: &str, detail: &str| signals.push(Signal::fatal(reason, code, detail));
    if health.lost {
        add(Reason::Lost, "gpu-lost", "NVML has lost it");
    }
    if health.reset_required {
        add(Reason::NeedsReset, "reset-required", "NVML refuses it until it is reset");
    }
    if let Some(count) = health.uncorrected_errors.filter(|count| *count > 0) {
        add(
            Reason::Memory,
            "ecc-uncorrected",
            &format!("{count} uncorrected memory errors since its last reset"),
        );
    }
    if health.remap_failed {
        add(Reason::Memory, "row-remap-failed", "it has no spare row for its bad memory");
    }
    if health.remap_pending {
        add(
            Reason::NeedsReset,
            "row-remap-pending",
            "a bad row of its memory stays in use until it is reset",
        );
    }
    if health.retirement_pending {
        add(
            Reason::NeedsReset,
            "page-retirement-pending",
            "a bad page of its memory stays in use until it is reset",
        );
    }
    if let Some(action) = health.recovery_action.filter(|action| *action != 0) {
        let (reason, need) = recovery(action);
        add(reason, &format!("recovery-action-{action}"), &format!("its driver asks for {need}"));
    }
    if gpu.compute_mode == Some(COMPUTE_PROHIBITED) && !gpu.mig_enabled {
        add(
            Reason::Unusable,
            "compute-prohibited",
            "its compute mode admits no process; `nvidia-smi -c DEFAULT` changes that",
        );
    }
    Vitals {
        signals,
        partial: health.partial,
        since_reset: health.energy,
        vouched_for: health.recovery_action == Some(0),
    }
}

fn recovery(action: u64) -> (Reason, &'static str) {
    match action {
        1 => (Reason::NeedsReset, "a reset"),
        2 => (Reason::NeedsReset, "a reboot of the node"),
        3 => (Reason::Link, "an end to all peer-to-peer traffic"),
        4 => (Reason::NeedsReset, "its work to be drained, and then a reset"),
        5 => (Reason::Link, "the recovery of its IMEX domain"),
        6 => (Reason::NeedsReset, "a reset of its PCIe bus"),
        7 => (Reason::NeedsReset, "a reboot of the whole system"),
        _ => (Reason::NeedsReset, "a recovery that `nvidia-smi -q` names"),
    }
}

/// A signal that holds only if this GPU is time-sliced. An MPS daemon that is not ours leaves a GPU
/// in exclusive mode when it crashes.
pub fn if_shared(gpu: &Gpu) -> Option<Signal> {
    let detail = "it is shared, but its compute mode admits only one process; `nvidia-smi -c \
                  DEFAULT` changes that";
    (gpu.compute_mode == Some(COMPUTE_EXCLUSIVE))
        .then(|| Signal::fatal(Reason::Unusable, "compute-exclusive", detail))
}
