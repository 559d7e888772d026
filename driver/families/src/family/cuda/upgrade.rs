//! When the GPU Operator evicts the pods that use a node's GPUs, in order to replace their driver.
//!
//! With its upgrade policy on, as by default, its controller does that and keeps its progress in a
//! node label. Otherwise the driver manager does, which is an init container of the new driver's
//! pod. Neither evicts for a restart that keeps the loaded driver, though the labels then look the
//! same.

use std::collections::BTreeMap;

use polydra_model::host::read_fact;
use polydra_model::{Host, Labels, UpgradeSigns, Upgrades};

pub const UPGRADES: Upgrades = Upgrades { may_be_underway, is_underway };

const STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
const MANAGER: &str = "k8s-driver-manager";
/// The driver's container leaves the digest of the loaded driver's config here.
const LOADED_DIGEST: &str = "/run/nvidia/nvidia-driver.state";

fn may_be_underway(labels: &Labels) -> bool {
    match labels.get(STATE).map(String::as_str) {
        Some(
            "pod-deletion-required" | "drain-required" | "pod-restart-required" | "upgrade-failed",
        ) => true,
        Some(_) => false,
        None => are_operands_paused(labels),
    }
}

fn is_underway(host: &Host, signs: &UpgradeSigns) -> bool {
    let managers = signs.installers.iter().filter(|(name, _)| name == MANAGER);
    let mut unloading = managers.map(|(_, env)| env).filter(|env| will_unload(host, env));
    match signs.labels.get(STATE).map(String::as_str) {
        Some("pod-deletion-required" | "drain-required") => true,
        // The controller passes the state above in an instant if it finds no pod of its own.
        Some("pod-restart-required") if signs.was_underway => true,
        Some("pod-restart-required" | "upgrade-failed") => unloading.next().is_some(),
        Some(_) => false,
        // A manager that has failed lifts the pause until its next try.
        None => {
            let evicts = |env| flag(env, "ENABLE_GPU_POD_EVICTION").unwrap_or(true);
            (signs.was_underway || are_operands_paused(&signs.labels)) && unloading.any(evicts)
        }
    }
}

/// Whether the operator has paused its own pods for a driver upgrade. A change of MIG layout pauses
/// them too, with another value.
fn are_operands_paused(labels: &Labels) -> bool {
    labels.iter().any(|(key, value)| {
        key.starts_with("nvidia.com/gpu.deploy.") && value.contains("paused-for-driver-upgrade")
    })
}

/// Whether a manager with these variables unloads the kernel's modules.
fn will_unload(host: &Host, env: &BTreeMap<String, String>) -> bool {
    // A digest that cannot be read evicts nobody.
    let is_stale = |wanted: &String| {
        read_fact(&host.path(LOADED_DIGEST)).is_ok_and(|loaded| loaded.as_ref() != Some(wanted))
    };
    let wanted = env.get("DRIVER_CONFIG_DIGEST").filter(|digest| !digest.is_empty());
    host.path("/sys/module/nvidia/refcnt").exists()
        && (flag(env, "FORCE_REINSTALL") == Some(true) || wanted.is_none_or(is_stale))
}

fn flag(env: &BTreeMap<String, String>, name: &str) -> Option<bool> {
    env.get(name).map(|value| matches!(value.to_ascii_lowercase().as_str(), "1" | "t" | "true"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const PAUSED: &str = "nvidia.com/gpu.deploy.dcgm=paused-for-driver-upgrade";
    const SAME: Option<&str> = Some("DRIVER_CONFIG_DIGEST=1");
    const NEW: Option<&str> = Some("DRIVER_CONFIG_DIGEST=2");

    fn pairs(text: &str) -> Labels {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn signs(labels: &str, manager: Option<&str>, was_underway: bool) -> UpgradeSigns {
        let installers = manager.map(|env| (MANAGER.into(), pairs(env))).into_iter().collect();
        UpgradeSigns { labels: pairs(labels), installers, was_underway }
    }

    #[test]
    fn pods_must_go_only_where_the_operator_evicts_its_own() {
        let dir = tempfile::tempdir().unwrap();
        let host = Host::new(dir.path());
        for file in ["/sys/module/nvidia/refcnt", LOADED_DIGEST] {
            fs::create_dir_all(host.path(file).parent().unwrap()).unwrap();
            fs::write(host.path(file), "1\n").unwrap();
        }
        let state = |name: &str| format!("{STATE}={name} {PAUSED}");
        for (labels, manager, was_underway, expected) in [
            (state("upgrade-required"), NEW, false, false),
            (state("wait-for-jobs-required"), None, false, false),
            (state("pod-deletion-required"), None, false, true),
            (state("pod-restart-required"), None, true, true),
            (state("pod-restart-required"), NEW, false, true),
            (state("pod-restart-required"), SAME, false, false),
            (state("upgrade-failed"), None, true, false),
            (state("upgrade-failed"), NEW, false, true),
            (state("validation-required"), None, true, false),
            (state("upgrade-done"), NEW, false, false),
            (PAUSED.into(), None, false, false),
            (PAUSED.into(), SAME, false, false),
            (PAUSED.into(), NEW, false, true),
            (PAUSED.into(), Some(""), false, true),
            (PAUSED.into(), Some("DRIVER_CONFIG_DIGEST=1 FORCE_REINSTALL=true"), false, true),
            (PAUSED.into(), Some("ENABLE_GPU_POD_EVICTION=false"), false, false),
            (PAUSED.replace("driver-upgrade", "mig-change"), NEW, false, false),
            (String::new(), NEW, false, false),
            (String::new(), NEW, true, true),
            (String::new(), None, true, false),
        ] {
            let signs = signs(&labels, manager, was_underway);
            assert_eq!(is_underway(&host, &signs), expected, "{signs:?}");
            assert!(!expected || was_underway || may_be_underway(&signs.labels), "{signs:?}");
        }

        // After a reboot no driver is loaded, and the pods only wait for one.
        fs::remove_file(host.path("/sys/module/nvidia/refcnt")).unwrap();
        assert!(!is_underway(&host, &signs(PAUSED, NEW, false)));
    }
}
