//! What a host is told about its slice. Each fact comes from the first source that has it.

use polydra_model::host::{fact, field};
use polydra_model::{Host, Labels};
use serde::Deserialize;

use super::shape::Shape;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    topology: Option<Shape>,
    slice: Option<String>,
    ici_resiliency: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub topology: Option<String>,
    /// A name that all hosts of the slice have, and no other host.
    pub slice: Option<String>,
    pub host_chips: Option<usize>,
    pub ici_resiliency: Option<bool>,
    /// Whether the chip is a v5e of the kind that is never part of a slice.
    pub lone_device: Option<bool>,
}

impl From<Settings> for Facts {
    fn from(Settings { topology, slice, ici_resiliency }: Settings) -> Self {
        let (topology, slice) =
            (topology.map(|shape| shape.to_string()), slice.filter(|name| !name.is_empty()));
        Self { topology, slice, ici_resiliency, ..Self::default() }
    }
}

impl Facts {
    pub fn of_file(host: &Host) -> Self {
        let text = host.resolve("/etc/tpu/tpu-env").ok().and_then(|path| fact(&host.path(path)));
        Self::of_tpu_env(&text.unwrap_or_default())
    }

    /// Parses lines of the form `KEY: 'value'`.
    pub fn of_tpu_env(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let value = |key| {
            Some(field(text, key, ':')?.trim_matches(['\'', '"'])).filter(|value| !value.is_empty())
        };
        let bounds = value("CHIPS_PER_HOST_BOUNDS")
            .and_then(|bounds| bounds.replace(',', "x").parse::<Shape>().ok());
        Self {
            topology: value("TOPOLOGY").map(str::to_owned),
            slice: None,
            host_chips: bounds.map(|bounds| bounds.chips()),
            ici_resiliency: value("ENABLE_ICI_RESILIENCY").and_then(boolean),
            lone_device: value("ACCELERATOR_TYPE").map(|kind| kind.starts_with("v5lite-")),
        }
    }

    pub fn or_labels(self, labels: &Labels) -> Self {
        let get = |key: String| labels.get(&key).filter(|value| !value.is_empty()).cloned();
        let gke = |name: &str| get(format!("cloud.google.com/gke-{name}"));
        let either = |theirs, name| gke(theirs).or_else(|| get(format!("tpu.google.com/{name}")));
        let topology = self.topology.clone().or_else(|| either("tpu-topology", "topology"));
        let id_of = |kind| gke(&format!("tpu-{kind}-{}-id", topology.as_ref()?));
        self.or(Self {
            slice: id_of("slice").or_else(|| id_of("partition")).or_else(|| gke("nodepool")),
            host_chips: either("accelerator-count", "chip-count")
                .and_then(|count| count.parse().ok()),
            ici_resiliency: either("tpu-ici-resiliency", "ici-resiliency")
                .as_deref()
                .and_then(boolean),
            lone_device: either("tpu-accelerator", "accelerator")
                .map(|kind| kind == "tpu-v5-lite-device"),
            topology,
        })
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            topology: self.topology.or(other.topology),
            slice: self.slice.or(other.slice),
            host_chips: self.host_chips.or(other.host_chips),
            ici_resiliency: self.ici_resiliency.or(other.ici_resiliency),
            lone_device: self.lone_device.or(other.lone_device),
        }
    }

    /// Whether a host with this many chips needs to be told no more.
    pub fn suffice(&self, chips: usize) -> bool {
        let spans_hosts = |topology: &String| {
            topology
                .parse::<Shape>()
                .is_ok_and(|shape| shape.chips() > chips.max(self.host_chips.unwrap_or(0)))
        };
        self.topology
            .as_ref()
            .is_some_and(|topology| self.slice.is_some() || !spans_hosts(topology))
    }
}

fn boolean(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}
