//! How to recognize NVIDIA's device plugin and DRA driver, and GKE's plugin.

use polydra_model::{HostService, SwitchLabel, VendorStack};

use super::upgrade;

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
