//! The admin's file of per-node settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use polydra_model::{ATTRIBUTES, AttributeType, Device, Kind, Labels, Value, lenient_version};
use serde::{Deserialize, Deserializer, de};

use crate::ApiVersion;

#[derive(Debug, thiserror::Error)]
#[error("config file {}: {message}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    message: String,
}

#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    documents: Vec<(Labels, NodeConfig)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    exclude: Vec<BTreeMap<&'static str, Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: DocumentKind,
    node_selector: Option<Labels>,
    /// Read as text and typed by the schema, so that `id: 0123` and `memoryGiB: "80"` both work.
    exclude: Option<Vec<BTreeMap<String, String>>>,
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
        let Some(path) = path else {
            return Ok(Self::default());
        };
        let bytes = std::fs::read(path).map_err(|error| error.to_string());
        bytes
            .and_then(|bytes| Self::parse(&bytes))
            .map_err(|message| ConfigError { path: path.into(), message })
    }

    fn parse(mut bytes: &[u8]) -> Result<Self, String> {
        let mut documents = Vec::new();
        // The reader, unlike the string API, also decodes UTF-16.
        for (index, document) in serde_saphyr::read::<_, WithFieldPath>(&mut bytes).enumerate() {
            let in_document = |message: String| format!("document {}: {message}", index + 1);
            let WithFieldPath(document) =
                document.map_err(|error| in_document(error.to_string()))?;
            let rules = document.exclude.unwrap_or_default().into_iter().enumerate();
            let exclude = rules
                .map(|(index, rule)| {
                    typed_rule(&rule)
                        .map_err(|message| in_document(format!("exclude[{index}]{message}")))
                })
                .collect::<Result<_, _>>()?;
            documents.push((document.node_selector.unwrap_or_default(), NodeConfig { exclude }));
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
    pub fn excludes(&self, device: &Device) -> bool {
        let attributes = device.attributes();
        self.exclude
            .iter()
            .any(|rule| rule.iter().all(|(name, value)| attributes.get(name) == Some(value)))
    }
}

/// The error goes on from the rule's path.
fn typed_rule(rule: &BTreeMap<String, String>) -> Result<BTreeMap<&'static str, Value>, String> {
    if rule.is_empty() {
        return Err(
            ": expected at least one attribute; an empty rule would exclude every device".into()
        );
    }
    let typed = |(name, text): (&String, &String)| {
        let Some((known, kind)) = ATTRIBUTES.iter().find(|(known, _)| known == name) else {
            let names: Vec<_> = ATTRIBUTES.iter().map(|(name, _)| *name).collect();
            return Err(format!(
                ".{name}: unknown attribute; expected one of {}",
                names.join(", ")
            ));
        };
        let value = typed_value(known, *kind, text)
            .map_err(|expected| format!(".{name}: expected {expected}, found {text:?}"))?;
        Ok((*known, value))
    };
    rule.iter().map(typed).collect()
}

/// The error is what was expected.
fn typed_value(name: &str, kind: AttributeType, text: &str) -> Result<Value, String> {
    match kind {
        AttributeType::Bool => {
            text.to_ascii_lowercase().parse().map(Value::Bool).map_err(|_| "true or false".into())
        }
        AttributeType::Int => text.parse().map(Value::Int).map_err(|_| "a whole number".into()),
        AttributeType::Version if text.starts_with(|c: char| c.is_ascii_digit()) => {
            Ok(Value::Version(lenient_version(text)))
        }
        AttributeType::Version => Err("a version such as 1.2.3".into()),
        AttributeType::String if name == "kind" && !Kind::WORDS.contains(&text) => {
            Err(format!("one of {}", Kind::WORDS.join(", ")))
        }
        AttributeType::String => Ok(Value::String(text.to_owned())),
    }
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
        let mut device = Device::pci_gpu("test", "0000:01:00.0".parse().unwrap());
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
        ] {
            let error = ConfigFile::parse(format!("{HEAD}{body}\n").as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{body}: {error}");
        }
    }
}
