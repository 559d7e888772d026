//! The config file of NVIDIA's device plugin, read as it is.

mod fields;

use std::collections::BTreeMap;

use polydra_model::ReplicaPolicy;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::mps;
use crate::common::names::is_label_value;

const DOMAIN: &str = "nvidia.com/";
const MOST_REPLICAS: u32 = 256;
/// The fields that ask for device nodes which this file cannot give, each with the reason.
const EXTRAS: [(&str, &str); 2] = [
    ("/flags/mofedEnabled", "serveRdma in the node config says who gets RDMA NICs"),
    ("/imex/channelIDs", "Polydra gives containers no such nodes"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PluginConfig {
    pub mig_strategy: Option<MigStrategy>,
    /// The number of replicas of each resource, by its name before any renaming.
    pub replicas: BTreeMap<String, u32>,
    /// Whether the replicas are of `sharing.mps`, and not of `sharing.timeSlicing`.
    pub uses_mps: bool,
    pub renames: bool,
    pub policy: ReplicaPolicy,
    pub gives_gdrcopy: bool,
    pub gives_gds: bool,
    /// Each field that has no effect and that its writer would miss, with the reason.
    pub ignored: Vec<String>,
}

/// How MIG instances are named as resources, as in the plugin's `migStrategy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MigStrategy {
    #[default]
    Mixed,
    Single,
    None,
}

#[derive(Deserialize)]
struct File {
    version: Option<String>,
    flags: Option<Flags>,
    sharing: Option<SharingSection>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flags {
    mig_strategy: Option<MigStrategy>,
    plugin: Option<PluginFlags>,
    gdrcopy_enabled: Option<bool>,
    gds_enabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginFlags {
    shared_devices_allocation_policy: Option<Policy>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Policy {
    Distributed,
    Packed,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SharingSection {
    time_slicing: Option<Replication>,
    mps: Option<Replication>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Replication {
    rename_by_default: Option<bool>,
    fail_requests_greater_than_one: Option<bool>,
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    replicas: u32,
    rename: Option<String>,
    devices: Option<Value>,
}

/// The config can be given as a map, or as the text of the file as a ConfigMap holds it.
impl<'de> Deserialize<'de> for PluginConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = match Value::deserialize(deserializer)? {
            Value::String(text) => serde_saphyr::from_str(&text).map_err(de::Error::custom)?,
            document => document,
        };
        // A file with nothing in it, or only comments, asks for the plugin's defaults.
        if document.is_null() {
            return Ok(Self::default());
        }
        let (document, strays) = fields::sort_out(document);
        match Self::read(&document) {
            Ok(mut config) => {
                config.ignored.extend(strays);
                Ok(config)
            }
            // A field that is missing is often one that is misplaced.
            Err(cause) => Err(de::Error::custom([vec![cause], strays].concat().join("; "))),
        }
    }
}

impl PluginConfig {
    fn read(document: &Value) -> Result<Self, String> {
        if !document.is_object() {
            return Err("expected the config of NVIDIA's device plugin itself, as a map or as \
                        text, and not its name"
                .into());
        }
        let file: File =
            serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
        if let Some(version) =
            file.version.filter(|version| !["", "v1"].contains(&version.as_str()))
        {
            return Err(format!("version: expected v1, found {version:?}"));
        }
        let (flags, sharing) = (file.flags.unwrap_or_default(), file.sharing.unwrap_or_default());
        let uses_mps = sharing.mps.is_some();
        let mut ignored = ignored(document);
        if uses_mps && sharing.time_slicing.is_some() {
            ignored.push(
                "sharing.timeSlicing is ignored beside sharing.mps, as by NVIDIA's plugin".into(),
            );
        }
        let section = if uses_mps { "sharing.mps" } else { "sharing.timeSlicing" };
        let slicing = sharing.mps.or(sharing.time_slicing);
        if slicing.as_ref().is_some_and(|slicing| slicing.resources.is_empty()) {
            return Err(format!("{section}.resources: expected at least one"));
        }
        let slicing = slicing.unwrap_or_default();
        if uses_mps && slicing.fail_requests_greater_than_one == Some(false) {
            ignored.push(format!(
                "{section}.failRequestsGreaterThanOne is ignored: a container with two replicas \
                 would be limited to one"
            ));
        }
        let policy = flags.plugin.and_then(|plugin| plugin.shared_devices_allocation_policy);
        let mut config = Self {
            mig_strategy: flags.mig_strategy,
            replicas: BTreeMap::new(),
            uses_mps,
            renames: slicing.rename_by_default == Some(true),
            policy: ReplicaPolicy {
                packs: policy == Some(Policy::Packed),
                one_per_container: uses_mps || slicing.fail_requests_greater_than_one == Some(true),
            },
            gives_gdrcopy: flags.gdrcopy_enabled == Some(true),
            gives_gds: flags.gds_enabled == Some(true),
            ignored,
        };
        for (index, resource) in slicing.resources.into_iter().enumerate() {
            config.add(&format!("{section}.resources[{index}]"), resource)?;
        }
        Ok(config)
    }

    fn add(&mut self, path: &str, resource: Resource) -> Result<(), String> {
        let Resource { name, replicas, rename, devices } = resource;
        let short = name.strip_prefix(DOMAIN).unwrap_or(&name);
        if !is_label_value(short) || short.contains(|c: char| c.is_ascii_uppercase() || c == '_') {
            return Err(format!(
                "{path}.name: expected a resource such as {DOMAIN}gpu, found {name:?}"
            ));
        }
        if self.uses_mps && short.starts_with("mig-") {
            return Err(format!(
                "{path}.name: {}; expected {DOMAIN}gpu, or use sharing.timeSlicing for {name}",
                mps::NOT_ON_MIG
            ));
        }
        let limit = if self.uses_mps { mps::MOST_SHARES } else { MOST_REPLICAS };
        if !(2..=limit).contains(&replicas) {
            return Err(format!("{path}.replicas: expected 2 to {limit}, found {replicas}"));
        }
        // Two entries for one resource list the IDs of both.
        let most = self.replicas.entry(format!("{DOMAIN}{short}")).or_default();
        *most = replicas.max(*most);

        let is_default = |new: &str| {
            self.renames && new.strip_prefix(DOMAIN).unwrap_or(new) == format!("{short}.shared")
        };
        if rename.is_some_and(|new| !is_default(&new)) {
            self.ignored.push(format!("{path}.rename is ignored, as by NVIDIA's plugin"));
        }
        if devices.is_some_and(|devices| devices != "all") {
            self.ignored.push(format!(
                "{path}.devices is ignored, as by NVIDIA's plugin; a rule under sharing can \
                 choose devices"
            ));
        }
        Ok(())
    }
}

fn ignored(document: &Value) -> Vec<String> {
    let is_set = |pointer: &str| {
        document.pointer(pointer).is_some_and(|value| {
            *value == true || value.as_array().is_some_and(|list| !list.is_empty())
        })
    };
    let field = |pointer: &str| pointer.trim_start_matches('/').replace('/', ".");
    let mut all = Vec::new();
    for pointer in
        ["/resources/gpus", "/resources/mig"].into_iter().filter(|pointer| is_set(pointer))
    {
        all.push(format!("{} is ignored, as by NVIDIA's plugin", field(pointer)));
    }
    for (pointer, reason) in EXTRAS.into_iter().filter(|(pointer, _)| is_set(pointer)) {
        all.push(format!("{} is ignored: {reason}", field(pointer)));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "version: v1
flags:
  migStrategy: single
  failOnInitError: true
  gdsEnabled: false
  gdrcopyEnabled: true
  plugin: {deviceListStrategy: [envvar], sharedDevicesAllocationPolicy: packed}
  gfd: {sleepInterval: 60s}
sharing:
  timeSlicing:
    renameByDefault: true
    failRequestsGreaterThanOne: true
    resources:
    - {name: nvidia.com/gpu, replicas: 4, devices: all, rename: gpu.shared}
    - {name: mig-1g.5gb, replicas: 2}
    - {name: gpu, replicas: 3}
";

    fn read(yaml: &str) -> Result<PluginConfig, String> {
        serde_saphyr::from_str(yaml).map_err(|error| error.to_string())
    }

    fn slicing(resource: &str) -> String {
        format!("sharing: {{timeSlicing: {{resources: [{resource}]}}}}")
    }

    #[test]
    fn a_map_and_its_text_mean_the_same() {
        let expected = PluginConfig {
            mig_strategy: Some(MigStrategy::Single),
            replicas: [("nvidia.com/gpu".into(), 4), ("nvidia.com/mig-1g.5gb".into(), 2)].into(),
            uses_mps: false,
            renames: true,
            policy: ReplicaPolicy { packs: true, one_per_container: true },
            gives_gdrcopy: true,
            gives_gds: false,
            ignored: Vec::new(),
        };
        let json = serde_saphyr::from_str::<Value>(WHOLE).unwrap().to_string();
        for text in [WHOLE, &json, &WHOLE.replace("timeSlicing", "timeslicing")] {
            assert_eq!(read(text).unwrap(), expected);
            assert_eq!(read(&Value::from(text).to_string()).unwrap(), expected);
        }
        assert_eq!(read("version: v1\nflags:\nsharing:").unwrap(), PluginConfig::default());
    }

    #[test]
    fn an_empty_config_means_the_defaults() {
        for text in ["", "\n", "# Nothing yet.\r\n", "---\n", "{}", "\u{feff}"] {
            assert_eq!(
                read(&Value::from(text).to_string()),
                Ok(PluginConfig::default()),
                "{text:?}"
            );
        }
    }

    #[test]
    fn what_has_no_effect_is_named() {
        for (yaml, field) in [
            (slicing("{name: gpu, replicas: 2, rename: small}").as_str(), "resources[0].rename"),
            (&slicing("{name: gpu, replicas: 2, devices: [0, 1]}"), "resources[0].devices"),
            ("resources: {gpus: [{pattern: '*', name: big}]}", "resources.gpus"),
            ("flags: {mofedEnabled: true}", "flags.mofedEnabled"),
            ("imex: {channelIDs: [0]}", "imex.channelIDs"),
            ("sharing: {timeSlice: {}}", "sharing.timeSlice is unknown"),
            ("flags: {plugin: {typo: 1}}", "flags.plugin.typo is unknown"),
            (&slicing("{name: gpu, replicas: 2, count: 3}"), "resources[0].count is unknown"),
            (
                "flags: {renameByDefault: true}",
                "flags.renameByDefault is misplaced, and so ignored; it belongs at \
                 sharing.timeSlicing.renameByDefault",
            ),
            ("migStrategy: single", "it belongs at flags.migStrategy"),
            (
                "flags: {gfd: {sharedDevicesAllocationPolicy: packed}}",
                "at flags.plugin.sharedDevicesAllocationPolicy",
            ),
            ("timeSlicing: {resources: []}", "it belongs at sharing.timeSlicing"),
            ("sharing: {replicas: 2}", "it belongs at sharing.timeSlicing.resources[].replicas"),
            (
                "resources: [{name: gpu, replicas: 2}]",
                "it belongs at sharing.timeSlicing.resources",
            ),
            (
                &slicing("{name: gpu, replicas: 2, renameByDefault: true}"),
                "at sharing.timeSlicing.renameByDefault",
            ),
            (
                "sharing: {timeSlicing: {renamebydefault: true, resources: [{name: gpu, replicas: \
                 2}]}}",
                "at sharing.timeSlicing.renameByDefault",
            ),
        ] {
            let ignored = read(yaml).unwrap().ignored;
            assert!(matches!(&ignored[..], [only] if only.contains(field)), "{ignored:?}");
        }
    }

    #[test]
    fn errors_name_the_field_and_the_cause() {
        for (yaml, expected) in [
            ("version: v2", "version: expected v1"),
            ("a100-40gb", "not its name"),
            ("flags: {migStrategy: all}", "flags.migStrategy: unknown variant `all`"),
            ("flags: {plugin: {sharedDevicesAllocationPolicy: tight}}", "`packed`"),
            ("sharing: {mps: {resources: [{name: gpu, replicas: 49}]}}", "expected 2 to 48"),
            ("sharing: {mps: {resources: [{name: mig-1g.5gb, replicas: 2}]}}", "only whole GPUs"),
            ("sharing: {mps: {resources: []}}", "sharing.mps.resources: expected at least one"),
            ("sharing: {timeSlicing: {}, resources: []}", "sharing.resources is misplaced"),
            (&slicing(""), "resources: expected at least one"),
            (&slicing("{name: gpu}"), "resources[0]: missing field `replicas`"),
            (&slicing("{name: gpu, replicas: 1}"), "resources[0].replicas: expected 2 to"),
            (&slicing("{name: gpu, replicas: 4000000000}"), "resources[0].replicas: expected 2 to"),
            (&slicing("{name: gpu, replicas: -2}"), "resources[0].replicas"),
            (&slicing("{name: amd.com/gpu, replicas: 2}"), "resources[0].name: expected"),
        ] {
            let error = read(yaml).unwrap_err();
            assert!(error.contains(expected), "{yaml}: {error}");
        }
    }
}
