//! Whether NVIDIA's MIG manager runs on the node, or is about to.

use std::collections::BTreeSet;

use polydra_model::host::{fact, field, numbered};
use polydra_model::{DesiredState, Host, Journal, Labels, pci};

use crate::family::nvidia::journal::Entry;

/// The label on which the GPU Operator's DaemonSet of managers selects.
const DEPLOY_LABEL: &str = "nvidia.com/gpu.deploy.mig-manager";
/// `nvidia-mig-manager`, in the 15 bytes that the kernel keeps of a name.
const PROCESS_NAME: &str = "nvidia-mig-mana";
const CAP_SYS_ADMIN: u64 = 1 << 21;

/// The names of the GPUs whose instances the manager decides.
#[derive(Default)]
pub struct LeftToManager(pub(super) BTreeSet<String>);

impl LeftToManager {
    /// Whether bringing the GPU to this state could restore a layout that the manager has removed.
    pub fn would_fight(&self, desired: &DesiredState, journal: &Journal) -> bool {
        self.0.contains(&desired.device)
            && desired.layout.is_none()
            && Entry::read(journal, &desired.device).is_ok_and(|entry| !entry.layout.is_empty())
    }
}

/// The sign of a manager and how to stop it, or `None` if there is none.
pub fn find(host: &Host, labels: &Labels) -> Option<String> {
    // The operator restores a paused label to `true`.
    let is_on = |value: &&String| *value == "true" || value.contains("paused-for-");
    if let Some(value) = labels.get(DEPLOY_LABEL).filter(is_on) {
        return Some(format!("the node has the label {DEPLOY_LABEL}={value}; set that to false"));
    }
    let process = numbered(&host.path("/proc"), "").into_iter().find(|id| is_manager(host, *id))?;
    Some(format!("it runs as process {process}; take it off the node"))
}

/// Any pod can give its process that name, but the real one is privileged.
fn is_manager(host: &Host, process: u32) -> bool {
    let read = |file| fact(&host.path(format!("/proc/{process}/{file}")));
    let capabilities = || pci::hex::<u64>(field(&read("status")?, "CapEff", ':')?);
    read("comm").is_some_and(|name| name == PROCESS_NAME)
        && capabilities().is_none_or(|mask| mask & CAP_SYS_ADMIN != 0)
}
