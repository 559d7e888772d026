//! Autoscalers that count a node as unready until a device plugin's extended resource is
//! allocatable on it. In DRA mode that never happens, so the agent and `polydra migrate` warn.

use std::fmt;

use polydra_model::{DRIVER, Labels};

/// The taint that keeps pods off a new node until the agent is ready. Cluster Autoscaler treats
/// every taint with this prefix as a start-up taint, without being told to.
pub const STARTUP_TAINT: &str = "startup-taint.cluster-autoscaler.kubernetes.io/polydra";
/// While a node has this taint, Karpenter has yet to give it its labels and annotations.
pub const KARPENTER_UNREGISTERED_TAINT: &str = "karpenter.sh/unregistered";

/// Each line is for one of Cluster Autoscaler's cloud providers. It has the label by which the
/// provider knows a GPU node, and then the label, if any, which says that the GPUs come through
/// DRA.
const GPU_LABELS: &str = include_str!("autoscaler_labels.txt");
const KARPENTER_POOL_LABEL: &str = "karpenter.sh/nodepool";
const KARPENTER_INITIALIZED_LABEL: &str = "karpenter.sh/initialized";
const KARPENTER_DRIVERS_ANNOTATION: &str = "karpenter.sh/requested-dra-drivers";

/// An autoscaler that waits for an extended resource on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Autoscaler {
    /// Cluster Autoscaler, which checks the node's allocatable resources at every scan.
    ClusterAutoscaler {
        /// The label by which it takes the node for a GPU node.
        label: &'static str,
    },
    /// Karpenter, which checks the node's allocatable resources only until it is initialized.
    Karpenter {
        /// Whether it has already initialized the node.
        is_initialized: bool,
    },
}

impl Autoscaler {
    /// The autoscaler, if any, that expects an extended resource on a Node with these labels and
    /// annotations, or on others like it.
    pub fn expecting_resource(labels: &Labels, annotations: &Labels) -> Option<Self> {
        let is_true = |key: &str| labels.get(key).is_some_and(|value| value == "true");
        if labels.contains_key(KARPENTER_POOL_LABEL) {
            let mut drivers = annotations
                .get(KARPENTER_DRIVERS_ANNOTATION)
                .into_iter()
                .flat_map(|drivers| drivers.split(','));
            let is_for_claims = drivers.any(|driver| driver.trim() == DRIVER);
            let is_initialized = is_true(KARPENTER_INITIALIZED_LABEL);
            return (!is_for_claims).then_some(Self::Karpenter { is_initialized });
        }
        GPU_LABELS.lines().find_map(|line| {
            let (label, dra_label) = line.split_once(' ').unwrap_or((line, ""));
            (labels.contains_key(label) && !is_true(dra_label))
                .then_some(Self::ClusterAutoscaler { label })
        })
    }

    /// Whether the autoscaler would count this very node as unready in DRA mode.
    pub fn minds_dra(self) -> bool {
        self != Self::Karpenter { is_initialized: true }
    }
}

/// Says what the autoscaler does to a node in DRA mode.
impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClusterAutoscaler { label } => write!(
                f,
                "Cluster Autoscaler counts a node with the label {label} as unready in DRA mode"
            ),
            Self::Karpenter { .. } => f.write_str(
                "Karpenter never initializes a node in DRA mode that it launched for a vendor's \
                 resource",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expecting(labels: &str, drivers: &str) -> Option<Autoscaler> {
        let labels = labels.split_whitespace().filter_map(|label| label.split_once('='));
        let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
        let annotations = [("karpenter.sh/requested-dra-drivers".into(), drivers.into())].into();
        Autoscaler::expecting_resource(&labels, &annotations)
    }

    #[test]
    fn a_providers_gpu_label_expects_a_resource_unless_its_dra_label_is_true() {
        assert_eq!(expecting("kubernetes.io/os=linux accelerator=a", ""), None);
        let label = "k8s.amazonaws.com/accelerator";
        let found = expecting(&format!("{label}="), "");
        assert_eq!(found, Some(Autoscaler::ClusterAutoscaler { label }));
        let (label, dra) = GPU_LABELS.lines().find_map(|line| line.split_once(' ')).unwrap();
        assert!(expecting(&format!("{label}=a {dra}=false"), "").unwrap().minds_dra());
        assert_eq!(expecting(&format!("{label}=a {dra}=true"), ""), None);
    }

    #[test]
    fn karpenter_expects_a_resource_unless_it_launched_the_node_for_our_claims() {
        let pool = "karpenter.sh/nodepool=gpus";
        assert!(expecting(pool, "").unwrap().minds_dra());
        assert!(expecting(pool, "dra.example.com").unwrap().minds_dra());
        assert_eq!(expecting(pool, "dra.example.com, polydra.dev"), None);
        let initialized = expecting(&format!("{pool} karpenter.sh/initialized=true"), "");
        assert!(!initialized.unwrap().minds_dra());
    }
}
