//! The admin's file of per-node settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use polydra_families::{Families, Flags, Settings};
use polydra_model::{
    Device, Discovery, Family, Labels, Partitioning, Problem, Severity, bounded, physical_name,
};
use serde::{Deserialize, Deserializer, de};

use crate::ApiVersion;
use crate::health_rule::{self, HealthRule};
use crate::matcher::{self, Matcher};
use crate::partition_rule::{self, PartitionRule};
use crate::sharing_rule::{self, SharingRule};
use crate::stack::{self, NodeSoftware, Stack};

/// A ConfigMap holds 1 MiB.
const MOST_MIB: usize = 4;
const MOST_DOCUMENTS: usize = 10_000;
/// Of one list.
const MOST_RULES: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("config file {}: {message}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFile {
    documents: Vec<(Labels, NodeConfig)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    exclude: Vec<Matcher>,
    families: BTreeMap<String, bool>,
    health: Vec<HealthRule>,
    partitions: Vec<PartitionRule>,
    pub settings: Settings,
    sharing: Vec<SharingRule>,
    stacks: Vec<Stack>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: DocumentKind,
    node_selector: Option<Labels>,
    exclude: Option<Vec<matcher::Written>>,
    families: Option<BTreeMap<String, bool>>,
    health: Option<Vec<health_rule::Written>>,
    partitions: Option<Vec<partition_rule::Written>>,
    settings: Option<Settings>,
    sharing: Option<Vec<sharing_rule::Written>>,
    stacks: Option<Vec<stack::Written>>,
}

#[derive(Deserialize)]
enum DocumentKind {
    NodeConfig,
}

/// A document whose errors name the field. The YAML parser's own give only a line and column.
struct WithFieldPath(Document);

impl<'de> Deserialize<'de> for WithFieldPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize(deserializer).map(Self).map_err(de::Error::custom)
    }
}

impl ConfigFile {
    /// No path means no settings.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        path.map_or_else(|| Ok(Self::default()), |path| Self::from_bytes(path, &Self::read(path)?))
    }

    pub fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
        bounded::read(path, MOST_MIB)
            .map_err(|error| ConfigError { path: path.into(), message: error.to_string() })
    }

    /// `path` is for the error.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::parse(bytes).map_err(|message| ConfigError {
            path: path.into(),
            message: bounded::message(message),
        })
    }

    fn parse(mut bytes: &[u8]) -> Result<Self, String> {
        bounded::check_size(bytes.len(), MOST_MIB).map_err(|error| error.to_string())?;
        let families = Families::new(&Flags::default());
        let mut documents = Vec::new();
        // The reader, unlike the string API, also decodes UTF-16.
        for (index, document) in serde_saphyr::read::<_, WithFieldPath>(&mut bytes).enumerate() {
            if index == MOST_DOCUMENTS {
                return Err(format!("more than {MOST_DOCUMENTS} documents"));
            }
            let in_document = |message: String| format!("document {}: {message}", index + 1);
            let WithFieldPath(mut document) =
                document.map_err(|error| in_document(in_plain_words(&error)))?;
            let selector = document.node_selector.take().unwrap_or_default();
            documents.push((selector, NodeConfig::new(document, &families).map_err(in_document)?));
        }
        Ok(Self { documents })
    }

    /// The first document whose `nodeSelector` matches.
    pub fn for_node(&self, labels: &Labels) -> NodeConfig {
        let matches =
            |selector: &Labels| selector.iter().all(|(key, value)| labels.get(key) == Some(value));
        let document = self.documents.iter().find(|(selector, _)| matches(selector));
        document.map(|(_, config)| config.clone()).unwrap_or_default()
    }

    pub fn selects_by_label(&self) -> bool {
        self.documents.iter().any(|(selector, _)| !selector.is_empty())
    }
}

impl NodeConfig {
    fn new(document: Document, known: &Families) -> Result<Self, String> {
        let exclusion = |rule: matcher::Written| {
            if rule.is_empty() {
                return Err(
                    ": expected at least one attribute; an empty rule would exclude every device"
                        .into(),
                );
            }
            Matcher::new(&rule, known)
        };
        let families = document.families.unwrap_or_default();
        if let Some(name) = families.keys().find(|name| known.named(name).is_none()) {
            let names: Vec<_> = known.iter().map(|family| family.name()).collect();
            return Err(format!(
                "families.{name}: unknown family; expected one of {}",
                names.join(", ")
            ));
        }
        let settings = document.settings.unwrap_or_default();
        settings.check().map_err(|error| format!("settings{error}"))?;
        Ok(Self {
            exclude: each("exclude", document.exclude, exclusion)?,
            families,
            health: each("health", document.health, |rule| HealthRule::new(rule, known))?,
            partitions: each("partitions", document.partitions, |rule| {
                PartitionRule::new(rule, known)
            })?,
            settings,
            sharing: each("sharing", document.sharing, |rule| SharingRule::new(rule, known))?,
            stacks: each("stacks", document.stacks, |stack| Stack::new(stack, known))?,
        })
    }

    /// For [`Context::partitioning`](polydra_model::Context::partitioning).
    pub fn partitioning(&self, whole: &Device) -> Option<Partitioning> {
        partition_rule::first_match(&self.partitions, whole)
    }

    /// Gives a family's devices their stacks and sharing, and names the rules that they cannot follow.
    pub fn apply(&self, family: &dyn Family, found: &mut Discovery, node: NodeSoftware) {
        self.assign_stacks(found, node);
        for part in &mut found.on_demand {
            let whole = found.devices.iter().find(|whole| whole.name == physical_name(&part.name));
            part.stack = whole.map(|whole| whole.stack.clone()).unwrap_or_default();
        }
        let is_stuck =
            |device: &&Device| !family.can_partition() && self.partitioning(device).is_some();
        let message = format!(
            "not split: Polydra publishes the partitions that {} devices have, and cannot make any; narrow the rule under partitions",
            family.name()
        );
        found.problems.extend(
            found
                .devices
                .iter()
                .filter(is_stuck)
                .map(|device| Problem::of_device(device, &message)),
        );
        sharing_rule::assign(&self.sharing, family, found);
    }

    /// Comes first, since the other rules may ask for a device's `stack`.
    pub fn assign_stacks(&self, found: &mut Discovery, node: NodeSoftware) {
        stack::assign(&self.stacks, found, node);
    }

    pub fn excludes(&self, device: &Device) -> bool {
        self.exclude.iter().any(|rule| rule.matches(device))
    }

    pub fn serves(&self, family: &dyn Family) -> bool {
        self.families.get(family.name()).copied().unwrap_or_else(|| family.is_on_by_default())
    }

    /// What the first rule that names this code for this device makes of it.
    pub fn severity(&self, device: &Device, code: &str) -> Option<Severity> {
        self.health.iter().find_map(|rule| rule.severity(device, code))
    }
}

/// The parser's own limits. An error from within a field has lost its type, and keeps only its text.
fn in_plain_words(error: &serde_saphyr::Error) -> String {
    let text = error.to_string();
    let is_limit =
        ["budget breached", "recursion limit", "alias replay"].iter().any(|own| text.contains(own));
    if is_limit {
        return format!("it is nested deeper than 64, or has too many values or aliases: {text}");
    }
    text
}

/// `check`'s errors go on from an item's path.
fn each<T, U>(
    field: &str,
    list: Option<Vec<T>>,
    check: impl Fn(T) -> Result<U, String>,
) -> Result<Vec<U>, String> {
    if list.as_ref().is_some_and(|list| list.len() > MOST_RULES) {
        return Err(format!("{field}: more than {MOST_RULES} entries"));
    }
    let items = list.into_iter().flatten().enumerate();
    items
        .map(|(index, item)| check(item).map_err(|error| format!("{field}[{index}]{error}")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n";

    fn two_documents() -> String {
        format!(
            "---\n# none\n---\n{HEAD}nodeSelector: {{gpu: true}}\nexclude: [{{kind: gpu, memoryGiB: 0, ecc: false}}]\n---\n{HEAD}exclude: [{{kind: gpu, id: 0123}}]\n---\n"
        )
    }

    fn assert_first_match_wins(bytes: &[u8]) {
        let file = ConfigFile::parse(bytes).unwrap();
        let mut device = Device::on_pci("test", "0000:01:00.0".parse().unwrap());
        assert!(file.for_node(&[("gpu".into(), "true".into())].into()).excludes(&device));
        assert!(!file.for_node(&Labels::new()).excludes(&device));
        device.id = "0123".into();
        assert!(file.for_node(&Labels::new()).excludes(&device));
    }

    #[test]
    fn the_first_matching_document_counts_however_the_file_was_saved() {
        let text = two_documents();
        assert_first_match_wins(text.as_bytes());
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_first_match_wins(windows.as_bytes());
        assert_first_match_wins(
            &windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        );
    }

    #[test]
    fn errors_name_the_field_and_what_was_expected() {
        for (body, expected) in [
            ("exclued: []", "unknown field `exclued`"),
            (
                "exclude: [{modle: x}]",
                "document 1: exclude[0].modle: unknown attribute; expected one of vendor,",
            ),
            (
                "exclude: [{id: x}, {memoryGiB: 80Gi}]",
                "exclude[1].memoryGiB: expected a whole number, found \"80Gi\"",
            ),
            ("exclude: [{kind: GPU}]", "exclude[0].kind: expected one of gpu, igpu,"),
            ("exclude: [{}]", "exclude[0]: expected at least one attribute"),
            ("exclude: igpu", "exclude"),
            ("nodeSelector: [a]", "nodeSelector"),
            ("families: {gpu: false}", "families.gpu: unknown family; expected one of"),
            ("families: {cpu: maybe}", "families.cpu"),
            ("health: [{ignore: [xid79]}]", "health[0]: unknown code \"xid79\"; expected one of"),
            ("health: [{ignore: [xid-N]}]", "health[0]: unknown code"),
            ("health: [{ignore: [xid-1], fatal: [xid-1]}]", "xid-1 is under both"),
            ("health: [{devices: {model: x}}]", "health[0]: expected codes"),
            (
                "health: [{devices: {modle: x}, fatal: [wedged]}]",
                "health[0].devices.modle: unknown attribute",
            ),
            (
                "settings: {tpu: {topology: 2by4}}",
                "settings.tpu.topology: \"2by4\" is not a TPU topology",
            ),
            ("stacks: [{kernel: x}]", "stacks[0].name: expected 1 to 63 letters"),
            ("stacks: [{name: a b, kernel: x}]", "stacks[0].name: expected 1 to 63 letters"),
            ("stacks: [{name: a}]", "stacks[0]: expected at least one of os, kernel,"),
            ("stacks: [{name: a, os: x, kernel: }]", "stacks[0].kernel: expected text"),
            ("stacks: [{name: a, kernel: [x, y]}]", "stacks[0].kernel"),
            ("stacks: [{name: a, runtime: x}]", "unknown field `runtime`"),
            ("stacks: [{name: a, os: x, devices: {stack: b}}]", "stacks[0].devices.stack"),
            ("settings: {gpu: {}}", "unknown field `gpu`"),
            ("sharing: [{by: time}]", "sharing[0].by: unknown variant `time`, expected"),
            ("sharing: [{by: shares}]", "sharing[0].shares: expected a number from 2 to 256"),
            ("sharing: [{by: shares, shares: 1}]", "sharing[0].shares: expected a number"),
            ("sharing: [{by: memory, shares: 4}]", "sharing[0].shares: only with"),
            ("sharing: [{by: memory, devices: {modle: x}}]", "sharing[0].devices.modle"),
            ("partitions: [{devices: {model: x}}]", "partitions[0]: expected either"),
            ("partitions: [{onDemand: true, layout: [a]}]", "partitions[0]: expected either"),
            ("partitions: [{layout: []}]", "partitions[0].layout: expected 1 to 32"),
            ("partitions: [{onDemand: true, devices: {stack: a}}]", "partitions[0].devices.stack"),
        ] {
            let error = ConfigFile::parse(format!("{HEAD}{body}\n").as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{body}: {error}");
        }
    }
}
