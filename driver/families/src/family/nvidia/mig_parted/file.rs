//! A `mig-parted` file, read as it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use polydra_model::pci;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::profile;

/// This is far more than any GPU has room for. It bounds the search for a placement.
const MOST_INSTANCES: usize = 32;

/// The file's entries, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MigPartedConfig(pub(super) Arc<BTreeMap<String, Vec<Item>>>);

/// One item of an entry: some GPUs, and what they should be like.
#[derive(Debug, PartialEq, Eq)]
pub struct Item {
    /// An empty list matches every model.
    pub filters: Vec<PciIds>,
    /// `None` stands for all GPUs.
    pub indexes: Option<Vec<u64>>,
    pub goal: Goal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    Whole,
    /// MIG mode with these profiles, which are sorted and may be none.
    Split(Vec<String>),
}

/// Each number has a product's ID in its upper half, and the vendor's in its lower half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciIds {
    pub device: u32,
    pub subsystem: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    version: String,
    mig_configs: BTreeMap<String, Vec<WrittenItem>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct WrittenItem {
    #[serde(default)]
    device_filter: Value,
    devices: Value,
    mig_enabled: bool,
    mig_devices: Option<BTreeMap<String, u16>>,
}

/// The config can be given as a map, or as the text of the file as a ConfigMap holds it.
impl<'de> Deserialize<'de> for MigPartedConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = match Value::deserialize(deserializer)? {
            Value::String(text) => serde_saphyr::from_str(&text).map_err(de::Error::custom)?,
            document => document,
        };
        read(&document).map_err(de::Error::custom)
    }
}

fn read(document: &Value) -> Result<MigPartedConfig, String> {
    if !document.is_object() || document.get("kind").is_some() {
        return Err("expected the mig-parted file itself, as a map or as text with version and \
                    mig-configs, and not its ConfigMap or its name"
            .into());
    }
    let Written { version, mig_configs } =
        serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
    if version != "v1" {
        return Err(format!("version: expected v1, found {version:?}"));
    }
    if mig_configs.is_empty() {
        return Err("mig-configs: expected at least one entry".into());
    }
    let mut entries = BTreeMap::new();
    for (name, written) in mig_configs {
        if written.is_empty() {
            return Err(format!("mig-configs.{name}: expected at least one item"));
        }
        let items = written.into_iter().enumerate().map(|(index, written)| {
            Item::new(written).map_err(|cause| format!("mig-configs.{name}[{index}].{cause}"))
        });
        let items = items.collect::<Result<_, _>>()?;
        entries.insert(name, items);
    }
    Ok(MigPartedConfig(entries.into()))
}

impl Item {
    fn new(written: WrittenItem) -> Result<Self, String> {
        let filters = match written.device_filter {
            Value::Array(filters) => filters,
            none if none.is_null() || none == "" => Vec::new(),
            filter => vec![filter],
        };
        let read_filter = |filter: &Value| {
            PciIds::read(filter).ok_or_else(|| {
                format!("device-filter: expected PCI IDs such as \"0x233010DE\", found {filter}")
            })
        };
        let devices = written.devices;
        let listed = devices.as_array().and_then(|all| all.iter().map(Value::as_u64).collect());
        if listed.is_none() && devices != "all" {
            return Err(format!("devices: expected all or a list of indexes, found {devices}"));
        }
        Ok(Self {
            filters: filters.iter().map(read_filter).collect::<Result<_, _>>()?,
            indexes: listed,
            goal: Goal::new(written.mig_enabled, written.mig_devices)
                .map_err(|cause| format!("mig-devices: {cause}"))?,
        })
    }
}

impl Goal {
    fn new(is_enabled: bool, counts: Option<BTreeMap<String, u16>>) -> Result<Self, String> {
        let counts = match (is_enabled, counts) {
            (true, Some(counts)) => counts,
            (true, None) => return Err("expected with mig-enabled: true".into()),
            (false, Some(counts)) if !counts.is_empty() => {
                return Err("expected none with mig-enabled: false".into());
            }
            (false, _) => return Ok(Self::Whole),
        };
        let total: usize = counts.values().copied().map(usize::from).sum();
        if !counts.is_empty() && !(1..=MOST_INSTANCES).contains(&total) {
            return Err(format!("expected 1 to {MOST_INSTANCES} instances, found {total}"));
        }
        let mut profiles = Vec::new();
        for (written, count) in counts {
            let profile = profile::normalize(&written).ok_or_else(|| {
                format!("expected a profile such as 1g.10gb or 1g.10gb+me, found {written:?}")
            })?;
            profiles.extend(std::iter::repeat_n(profile, count.into()));
        }
        profiles.sort();
        Ok(Self::Split(profiles))
    }
}

impl PciIds {
    /// Reads `DEVICE` or `DEVICE:SUBSYSTEM`. YAML makes a number of an ID that has no quotes.
    fn read(filter: &Value) -> Option<Self> {
        let text = filter.as_str().map_or_else(|| filter.to_string(), str::to_ascii_lowercase);
        let number = |text: &str| {
            let number = if text.starts_with("0x") { pci::hex(text) } else { text.parse().ok() };
            // A product's ID without its vendor's would match no GPU.
            number.filter(|number| *number > u32::from(u16::MAX))
        };
        Some(match text.split_once(':') {
            Some((device, subsystem)) => {
                Self { device: number(device)?, subsystem: Some(number(subsystem)?) }
            }
            None => Self { device: number(&text)?, subsystem: None },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<MigPartedConfig, String> {
        serde_saphyr::from_str(yaml).map_err(|error| error.to_string())
    }

    fn with_item(fields: &str) -> String {
        format!("version: v1\nmig-configs: {{a: [{{{fields}}}]}}")
    }

    #[test]
    fn a_map_and_its_text_mean_the_same() {
        let file = with_item(
            "device-filter: [0x20B210DE, '0X233010de:0x16C110DE'], devices: [1], mig-enabled: \
             true, mig-devices: {3c.3g.40gb: 1, 1g.10gb: 2, 2g.20gb: 0}",
        );
        let expected = Item {
            filters: vec![
                PciIds { device: 0x20b2_10de, subsystem: None },
                PciIds { device: 0x2330_10de, subsystem: Some(0x16c1_10de) },
            ],
            indexes: Some(vec![1]),
            goal: Goal::Split(["1g.10gb", "1g.10gb", "3g.40gb"].map(String::from).into()),
        };
        let config = read(&file).unwrap();
        assert_eq!(config.0["a"], [expected]);
        assert_eq!(read(&Value::from(file).to_string()), Ok(config));
    }

    #[test]
    fn errors_name_the_field_and_the_cause() {
        let split = |counts| {
            with_item(&format!("devices: all, mig-enabled: true, mig-devices: {{{counts}}}"))
        };
        let whole = |fields| with_item(&format!("mig-enabled: false, {fields}"));
        for (yaml, expected) in [
            ("default-mig-parted-config".into(), "or its name"),
            ("{kind: ConfigMap, data: {}}".into(), "not its ConfigMap"),
            ("{version: v2, mig-configs: {}}".into(), "version: expected v1"),
            ("{version: v1, mig-configs: {}}".into(), "at least one entry"),
            ("{version: v1, mig-configs: {a: []}}".into(), "mig-configs.a: expected at least"),
            (with_item("devices: all"), "a[0]: missing field `mig-enabled`"),
            (with_item("devices: all, mig-enabled: true"), "a[0].mig-devices: expected with"),
            (whole("devices: 0"), "a[0].devices: expected all or a list"),
            (whole("devices: [-1]"), "a[0].devices: expected all or a list"),
            (whole("devices: all, filter: x"), "expected one of `device-filter`"),
            (whole("devices: all, device-filter: H100"), "a[0].device-filter: expected PCI"),
            (whole("devices: all, device-filter: '0x2330'"), "a[0].device-filter: expected PCI"),
            (whole("devices: all, mig-devices: {1g.5gb: 1}"), "none with mig-enabled: false"),
            (split("1g.5gb: 0"), "expected 1 to 32 instances, found 0"),
            (split("1g.5gb: 60000"), "expected 1 to 32 instances, found 60000"),
            (split("1g.5gb: -1"), "a[0].mig-devices.1g.5gb"),
            (split("1g.5gb.me: 1"), "such as 1g.10gb or 1g.10gb+me, found \"1g.5gb.me\""),
        ] {
            let error = read(&yaml).unwrap_err();
            assert!(error.contains(expected), "{yaml}: {error}");
        }
    }
}
