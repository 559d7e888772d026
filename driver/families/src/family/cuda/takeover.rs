//! What NVIDIA's or GKE's plugin has given a container, and the sharing that Polydra cannot take
//! over.

use polydra_model::{Admission, Labels};

use super::vendor::STACK;
use crate::common::admission::items;

pub const MOUNTED_LIST: &str = "/var/run/nvidia-container-devices";
const ALL: &str = "all";

/// Every name by which the container was given a GPU, without its replica's number.
pub fn names(admission: &Admission) -> Vec<&str> {
    let ids = admission.ids.iter().filter(|_| STACK.has_resource(&admission.resource));
    let variable = items(admission.env.get("NVIDIA_VISIBLE_DEVICES"));
    let mounts = admission.mounts.iter().filter_map(|path| {
        let name = path.strip_prefix(MOUNTED_LIST)?.strip_prefix('/')?;
        name.strip_prefix("cdi/")
            .map_or(Some(name), |cdi| Some(cdi.split_once("nvidia.com/gpu/")?.1))
    });
    let cdi = admission.cdi_devices.iter().map(String::as_str).filter(|name| name.contains('='));
    let all = ids.map(String::as_str).chain(variable).chain(mounts).chain(cdi);
    all.filter(|name| !["void", "none", MOUNTED_LIST].contains(name))
        .filter_map(|name| match name.split_once('=') {
            Some((kind, name)) => kind.ends_with("nvidia.com/gpu").then_some(name),
            None => Some(name),
        })
        .map(|name| without_replica(name).unwrap_or(name))
        .collect()
}

fn without_replica(id: &str) -> Option<&str> {
    id.split_once("::").or_else(|| id.split_once("/vgpu")).map(|(device, _)| device)
}

/// Whether the container has every GPU and asked for none, as a monitor does.
pub fn is_monitor(names: &[&str]) -> bool {
    !names.is_empty() && names.iter().all(|name| *name == ALL)
}

/// The refusal for GPUs on which Polydra runs no MPS daemon.
pub fn refuse(labels: &Labels, admission: &Admission) -> Option<String> {
    if let Some(evidence) = mps_label(labels).or_else(|| mps_client(admission)) {
        return Some(format!(
            "GPUs are shared through MPS ({evidence}), and Polydra runs no MPS daemon for these; \
             turn MPS off in the plugin's config and let the pods that use it end first"
        ));
    }
    refuse_gke(labels, admission)
}

/// Describes a label that says that NVIDIA's plugin uses MPS.
pub fn mps_label(labels: &Labels) -> Option<String> {
    let is_strategy =
        |key: &str| key.starts_with("nvidia.com/") && key.ends_with(".sharing-strategy");
    let is_capable = |key: &str, value: &str| key == "nvidia.com/mps.capable" && value == "true";
    label(labels, |key, value| is_capable(key, value) || (is_strategy(key) && value == "mps"))
}

/// Describes what shows a container to be a client of the vendor's MPS daemon.
pub fn mps_client(admission: &Admission) -> Option<String> {
    const VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
    let is_pipes =
        |path: &&String| path.ends_with("/nvidia-mps") || path.starts_with("/mps/nvidia.com/");
    (admission.env.get(VARIABLE).map(|_| format!("a container has {VARIABLE}")))
        .or_else(|| Some(format!("a container mounts {}", admission.mounts.iter().find(is_pipes)?)))
}

pub fn refuse_gke(labels: &Labels, admission: &Admission) -> Option<String> {
    let Admission { resource, ids, .. } = admission;
    let id = ids.iter().find(|id| id.contains("/vgpu") && STACK.has_resource(resource));
    let is_shared = |key: &str, value: &str| {
        key == "cloud.google.com/gke-gpu-sharing-strategy"
            && ["time-sharing", "mps"].contains(&value)
    };
    let evidence =
        label(labels, is_shared).or_else(|| Some(format!("{resource} has the ID {}", id?)))?;
    Some(format!(
        "GPUs are shared by GKE's plugin ({evidence}), whose IDs Polydra does not list; turn \
         time-sharing off, or MPS, and let the pods that share a GPU end first"
    ))
}

/// Describes the first label that matches. The text suggests removing it, because a labeller that
/// has been uninstalled leaves its labels behind.
fn label(labels: &Labels, matches: impl Fn(&str, &str) -> bool) -> Option<String> {
    let (key, value) = labels.iter().find(|(key, value)| matches(key, value))?;
    Some(format!("the node has the label {key}={value}; remove it if it is stale"))
}
