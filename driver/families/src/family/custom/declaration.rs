//! What an admin writes to describe a kind of device. It is checked as it is read.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use polydra_model::{Interconnect, Kind, Precision, check_variable, pci};
use serde::Deserialize;

use crate::common::names;

const MAX_ATTRIBUTE_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Fields")]
pub struct Declaration(pub Fields);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Fields {
    pub r#match: Match,
    pub attributes: Attributes,
    /// Which of a PCI function's own nodes a container gets.
    #[serde(default)]
    pub nodes: Vec<NodePattern>,
    #[serde(default)]
    pub shared_nodes: Vec<NodePattern>,
    #[serde(default)]
    pub mounts: Vec<MountEntry>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Match {
    pub pci_id: Option<PciId>,
    pub driver: Option<String>,
    pub node: Option<NodePattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Attributes {
    pub vendor: String,
    pub kind: Kind,
    pub model: String,
    #[serde(default)]
    pub architecture: String,
    #[serde(default)]
    pub runtime: String,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: Option<u32>,
    #[serde(default)]
    pub precisions: Vec<Precision>,
    pub interconnect: Option<Interconnect>,
    #[serde(default)]
    pub ecc: bool,
    pub island: Option<String>,
    pub fabric: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MountEntry {
    pub host_path: AbsolutePath,
    pub container_path: Option<AbsolutePath>,
    #[serde(default)]
    pub writable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct PciId(pub u16, pub u16);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct AbsolutePath(pub PathBuf);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct NodePattern(pub glob::Pattern);

impl Match {
    /// Identifies the declaration. Faults are stored with it, so it must not change between
    /// releases.
    pub fn key(&self) -> String {
        let ids = self.pci_id.map(|PciId(vendor, device)| format!("{vendor:04x}:{device:04x}"));
        let node = self.node.as_ref().map(|pattern| pattern.0.as_str());
        let parts = [ids.as_deref(), self.driver.as_deref(), node];
        names::short_hash(&parts.map(Option::unwrap_or_default).join(" "))
    }
}

impl TryFrom<Fields> for Declaration {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let Match { pci_id, driver, node } = &fields.r#match;
        if (pci_id.is_some() || driver.is_some()) == node.is_some() {
            return Err("match: expected either node, or one or both of pciId and driver".into());
        }
        if node.is_some() != fields.nodes.is_empty() {
            return Err("nodes: expected with match.pciId or match.driver, and only then".into());
        }
        let Attributes { vendor, model, architecture, runtime, island, fabric, .. } =
            &fields.attributes;
        let texts = [vendor, model, architecture, runtime].into_iter().chain(island);
        if let Some(long) = texts.into_iter().find(|text| text.len() > MAX_ATTRIBUTE_BYTES) {
            return Err(format!("attributes: {long:?} is longer than {MAX_ATTRIBUTE_BYTES} bytes"));
        }
        if let Some(fabric) = fabric.as_ref().filter(|fabric| !names::is_label_value(fabric)) {
            return Err(format!("attributes.fabric: {fabric:?} cannot be the value of a label"));
        }
        for (name, value) in &fields.env {
            check_variable(name, value, &[]).map_err(|error| format!("env{error}"))?;
        }
        Ok(Self(fields))
    }
}

impl TryFrom<String> for PciId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let ids = text
            .split_once(':')
            .and_then(|(vendor, device)| pci::hex(vendor).zip(pci::hex(device)));
        let (vendor, device) = ids.ok_or_else(|| {
            format!("expected VENDOR:DEVICE in hex, as `lspci -nn` shows it, found {text:?}")
        })?;
        Ok(Self(vendor, device))
    }
}

impl TryFrom<String> for AbsolutePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let path = Path::new(&text);
        let is_plain = path.is_absolute()
            && path.parent().is_some()
            && !text.contains('\0')
            && !path.components().any(|part| part == Component::ParentDir);
        is_plain
            .then(|| Self(path.into()))
            .ok_or_else(|| format!("expected an absolute path below / without .., found {text:?}"))
    }
}

impl TryFrom<String> for NodePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        AbsolutePath::try_from(text.clone())?;
        if !text.starts_with("/dev/") {
            return Err(format!("expected a path in /dev, found {text:?}"));
        }
        glob::Pattern::new(&text)
            .map(Self)
            .map_err(|error| format!("{text:?} is not a pattern: {}", error.msg))
    }
}
