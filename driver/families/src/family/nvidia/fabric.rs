//! What a GPU's registration with its NVSwitches means. CUDA does not start on a GPU until the
//! fabric manager has completed it.

use polydra_model::{Reason, Severity, Signal};

use super::nvml::Fabric;

const NOT_STARTED: u8 = 1;
const IN_PROGRESS: u8 = 2;
const COMPLETED: u8 = 3;

/// The status with which the driver completes a GPU that has no working link, to let it run alone.
const NOT_SUPPORTED: u32 = 3;

const NO_SUMMARY: u8 = 0;
const UNHEALTHY: u8 = 2;
const LIMITED_CAPACITY: u8 = 3;

/// The bit at which each field of the health mask starts.
const DEGRADED_BANDWIDTH: u32 = 0;
const ROUTE_RECOVERY: u32 = 2;
const ROUTE_UNHEALTHY: u32 = 4;
const ACCESS_TIMEOUT_RECOVERY: u32 = 6;
const INCORRECT_CONFIGURATION: u32 = 8;

pub fn not_ready() -> Signal {
    let detail = "its NVLink fabric is not ready, so CUDA cannot start; check that the fabric \
                  manager runs and has the driver's version";
    Signal::fatal(Reason::Link, "fabric-not-ready", detail)
}

/// The worst signal that holds for this registration.
pub fn signal(fabric: &Fabric) -> Option<Signal> {
    match fabric.state {
        NOT_STARTED | IN_PROGRESS => Some(not_ready()),
        COMPLETED if fabric.status == NOT_SUPPORTED => {
            let detail = "it has no NVLink fabric, and works alone";
            Some(
                Signal::fatal(Reason::Link, "fabric-degraded", detail)
                    .of_severity(Severity::Harmless),
            )
        }
        COMPLETED if fabric.status != 0 => {
            let detail = format!(
                "it has failed to join its NVLink fabric, with NVML error {}; see the fabric \
                 manager's log",
                fabric.status
            );
            Some(Signal::fatal(Reason::Link, "fabric-failed", detail))
        }
        COMPLETED => health(fabric),
        _ => None,
    }
}

fn health(fabric: &Fabric) -> Option<Signal> {
    // A field of two bits is 0 if unsupported, 1 if true and 2 if false.
    let holds = |field: u32| fabric.health_mask >> field & 3 == 1;
    // This field has four bits, and each value above 1 is a mistake.
    let is_misconfigured = fabric.health_mask >> INCORRECT_CONFIGURATION & 15 > 1;
    let (severity, code, detail) = if fabric.health_summary == UNHEALTHY
        || holds(ROUTE_UNHEALTHY)
        || (fabric.health_summary == NO_SUMMARY && is_misconfigured)
    {
        (
            Severity::Fatal,
            "fabric-unhealthy",
            "its NVLink fabric is unhealthy; see the fabric manager's log",
        )
    } else if holds(ROUTE_RECOVERY) || holds(ACCESS_TIMEOUT_RECOVERY) {
        (
            Severity::Passing,
            "fabric-recovering",
            "the fabric manager is recovering its NVLink routes",
        )
    } else if fabric.health_summary == LIMITED_CAPACITY || holds(DEGRADED_BANDWIDTH) {
        (
            Severity::Harmless,
            "fabric-degraded",
            "its NVLink fabric has less than its full bandwidth",
        )
    } else {
        return None;
    };
    Some(Signal::fatal(Reason::Link, code, detail).of_severity(severity))
}

/// `CLUSTER-UUID.CLIQUE-ID`, while the GPU is in a working fabric that spans nodes.
pub fn clique(fabric: Option<&Fabric>) -> Option<String> {
    let fabric = fabric.filter(|fabric| fabric.state == COMPLETED && fabric.status == 0)?;
    let works = signal(fabric).is_none_or(|signal| signal.severity != Severity::Fatal);
    Some(format!("{}.{}", fabric.cluster_uuid.as_ref().filter(|_| works)?, fabric.clique_id))
}
