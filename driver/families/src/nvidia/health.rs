//! What NVML's counters and XIDs mean.

use polydra_model::{Reason, Severity, Signal, Vitals};

use super::nvml::Health;

pub const CODES: &[&str] = &[
    "xid-N",
    "ecc-uncorrected",
    "row-remap-failed",
    "recovery-action-N",
    "gpu-lost",
    "reset-required",
];

pub fn vitals(health: &Health) -> Vitals {
    let mut signals = Vec::new();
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
    if let Some(action) = health.recovery_action.filter(|action| *action != 0) {
        let need = if action == 2 { "a reboot of the node" } else { "a reset" };
        add(
            Reason::NeedsReset,
            &format!("recovery-action-{action}"),
            &format!("its driver asks for {need}"),
        );
    }
    Vitals {
        signals,
        partial: health.partial,
        since_reset: health.energy,
        vouched_for: health.recovery_action == Some(0),
    }
}

/// An XID that is not known to be harmless is fatal.
pub fn xid(number: u64) -> Signal {
    let (severity, reason, detail) = match number {
        13 | 31 | 43 | 45 | 68 | 109 => {
            (Severity::Harmless, Reason::Hardware, "an application failed on it")
        }
        63 => (Severity::Harmless, Reason::Memory, "it has set a bad part of its memory aside"),
        154 => (Severity::Harmless, Reason::NeedsReset, "the recovery that it needs has changed"),
        48 | 64 | 94 | 95 | 140 => {
            (Severity::Fatal, Reason::Memory, "an uncorrectable memory error")
        }
        74 | 144..=150 => (Severity::Fatal, Reason::Link, "an NVLink error"),
        79 => (Severity::Fatal, Reason::Lost, "it has fallen off the bus"),
        119 | 120 => (Severity::Fatal, Reason::NeedsReset, "its firmware has failed"),
        _ => (Severity::Fatal, Reason::Hardware, "its driver reports an error"),
    };
    Signal { severity, reason, code: format!("xid-{number}"), detail: detail.into() }
}
