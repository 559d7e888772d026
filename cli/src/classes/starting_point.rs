//! The classes that `polydra new-class` knows by name. They say what a workload needs and name no
//! model, because only the cluster's admin can say which hardware is good.

use polydra_api::classes::{Capabilities, Implementation, Spec};
use polydra_model::{Interconnect, Kind, Precision};

/// What a new class asks of the devices that it lists.
#[derive(Default)]
pub struct StartingPoint {
    pub capabilities: Capabilities,
    /// A device must be within one of these limits, which its implementation then keeps. If there
    /// are none, any device with the capabilities will do.
    limits: Vec<Implementation>,
}

impl StartingPoint {
    /// The built-in starting point of this name, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        let of_kind = |kind| Implementation { kind: Some(kind), ..Implementation::default() };
        Some(match name {
            "high-memory-training" => Self::from(Capabilities {
                min_memory_gib: Some(80),
                high_speed_collective: true,
                precision: vec![Precision::Bf16],
                ..Capabilities::default()
            }),
            // The other two leave the devices with a fast link for training.
            "cost-optimized-inference" => Self {
                capabilities: Capabilities {
                    precision: vec![Precision::Fp16],
                    interconnect: vec![Interconnect::Pcie],
                    allow_partitions: true,
                    ..Capabilities::default()
                },
                limits: vec![Implementation { max_memory_gib: Some(48), ..of_kind(Kind::Gpu) }],
            },
            "edge-inference" => Self {
                capabilities: Capabilities {
                    interconnect: vec![Interconnect::None, Interconnect::Pcie],
                    ..Capabilities::default()
                },
                limits: vec![of_kind(Kind::Igpu), of_kind(Kind::Npu)],
            },
            _ => return None,
        })
    }

    /// A class that takes every device from which an implementation can be made. Each of its
    /// implementations has only the limits.
    pub fn widest_class(&self) -> Spec {
        let no_limit = self.limits.is_empty().then(Implementation::default);
        let implementations = self.limits.iter().cloned().chain(no_limit).collect();
        Spec { capabilities: self.capabilities.clone(), implementations, ..Spec::default() }
    }
}

impl From<Capabilities> for StartingPoint {
    fn from(capabilities: Capabilities) -> Self {
        Self { capabilities, limits: Vec::new() }
    }
}
