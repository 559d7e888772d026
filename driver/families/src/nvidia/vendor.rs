//! NVIDIA's device plugin, and GKE's: how they are known, and how NVIDIA's names devices.

mod upgrade;

use std::collections::BTreeSet;

use polydra_model::{Discovery, HostService, Problem, SwitchLabel, VendorStack};
use serde::Deserialize;

use super::plugin_config::PluginConfig;
use crate::common::listing;

pub const GPU: &str = "nvidia.com/gpu";

pub static STACK: VendorStack = VendorStack {
    resources: &[GPU, "nvidia.com/gpu.shared", "nvidia.com/mig-*"],
    sockets: &["nvidia-gpu*", "nvidia-mig-*", "nvidia.sock", "nvidiaGPU*"],
    images: &[
        "nvidia/k8s-device-plugin",
        "nvidia-gpu-device-plugin",
        "k8s-dra-driver-gpu",
        "dra-driver-nvidia-gpu",
    ],
    other_programs: &[
        "gpu-feature-discovery",
        "mps-control-daemon",
        "config-manager",
        "compute-domain-*",
    ],
    programs: &["nvidia-device-plugin", "gpu-kubelet-plugin"],
    dra_drivers: &["gpu.nvidia.com"],
    switch_labels: &[SwitchLabel {
        key: "nvidia.com/gpu.deploy.device-plugin",
        on: "true",
        off: "false",
    }],
    host_services: &[BOTTLEROCKET, AKS],
    upgrades: Some(upgrade::UPGRADES),
    ..VendorStack::EMPTY
};

const BOTTLEROCKET: HostService = HostService {
    is_on: |os_image, _| os_image.starts_with("Bottlerocket"),
    how_to_stop: "on Bottlerocket, run `apiclient set \
                  settings.kubelet-device-plugins.nvidia.enabled=false` on the node, and put that \
                  setting in its user data",
};
const AKS: HostService = HostService {
    is_on: |_, labels| labels.contains_key("kubernetes.azure.com/cluster"),
    how_to_stop: "on AKS, run `systemctl disable --now nvidia-device-plugin` on the node; a new \
                  node image starts it again, unless the pool was made with \
                  --enable-managed-gpu=false",
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    mig_strategy: Option<MigStrategy>,
    device_plugin_config: Option<PluginConfig>,
}

impl Settings {
    pub fn of(all: &crate::Settings) -> Self {
        all.nvidia.clone().unwrap_or_default()
    }

    pub fn mig_strategy(&self) -> MigStrategy {
        self.chosen_mig_strategy().unwrap_or_default()
    }

    /// Ours wins, as the plugin's flag does over its file.
    pub fn chosen_mig_strategy(&self) -> Option<MigStrategy> {
        let of_plugin = self.device_plugin_config.as_ref().and_then(|config| config.mig_strategy);
        self.mig_strategy.or(of_plugin)
    }

    pub fn plugin_config(self) -> PluginConfig {
        self.device_plugin_config.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MigStrategy {
    #[default]
    Mixed,
    Single,
    None,
}

/// Gives each device its listing.
pub fn list(found: &mut Discovery, strategy: MigStrategy) {
    let shapes: BTreeSet<_> = found.devices.iter().map(|device| &device.partition).collect();
    let is_uniform = shapes.len() <= 1;
    if strategy == MigStrategy::Single && !is_uniform {
        found.problems.push(Problem::of_family(
            "MIG instances have no resource name, since migStrategy single needs one profile on \
             every GPU; set settings.nvidia.migStrategy to mixed",
        ));
    }
    for device in &mut found.devices {
        let resource = match strategy {
            _ if device.parent.is_none() => GPU.into(),
            MigStrategy::Mixed => format!("nvidia.com/mig-{}", device.partition.replace('+', ".")),
            MigStrategy::Single if is_uniform => GPU.into(),
            MigStrategy::Single | MigStrategy::None => continue,
        };
        device.listing = listing::of(&resource, &device.id);
    }
}
