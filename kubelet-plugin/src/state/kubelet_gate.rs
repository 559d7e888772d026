//! Whether the kubelet has the `DRAExtendedResource` feature gate.

/// What is known of the gate on the kubelet that is running now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum KubeletGate {
    /// The agent has only just started, and has no answer yet.
    #[default]
    NotAsked,
    On,
    Off,
    /// The kubelet gave no usable answer, and the text says why.
    Unknown(String),
}

impl KubeletGate {
    /// Tells a person why the node offers no extended resource through DRA. Returns `None` if the
    /// gate is on.
    pub fn obstacle(&self) -> Option<String> {
        let unknown = "it is not known whether the kubelet has the DRAExtendedResource gate";
        match self {
            Self::On => None,
            Self::Off => Some(
                "the kubelet runs without the DRAExtendedResource gate, and would start the pod \
                 with no device"
                    .into(),
            ),
            Self::NotAsked => Some(unknown.into()),
            Self::Unknown(cause) => Some(format!("{unknown}: {cause}")),
        }
    }
}
