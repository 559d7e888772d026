//! The admin's file of `NodeConfig` documents, and which of them a node takes.

use std::path::{Path, PathBuf};

use polydra_families::{Families, Flags};
use polydra_model::{Labels, bounded};
use serde::{Deserialize, Deserializer, de};

use crate::node_config::{Document, NodeConfig};

/// A ConfigMap holds 1 MiB.
const MOST_MIB: usize = 4;
const MOST_DOCUMENTS: usize = 10_000;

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
        let (whole, mut documents) = (bytes, Vec::new());
        // The reader, unlike the string API, also decodes UTF-16.
        for (index, document) in serde_saphyr::read::<_, WithFieldPath>(&mut bytes).enumerate() {
            if index == MOST_DOCUMENTS {
                return Err(format!("more than {MOST_DOCUMENTS} documents"));
            }
            let in_document = |message: String| format!("document {}: {message}", index + 1);
            let WithFieldPath(mut document) =
                document.map_err(|error| in_document(in_plain_words(&error, whole)))?;
            let selector = document.node_selector.take().unwrap_or_default();
            let config = NodeConfig::new(index + 1, document, &families).map_err(in_document)?;
            documents.push((selector, config));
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

/// Adds a cause that the parser does not name. An error from within a field keeps only its text.
fn in_plain_words(error: &serde_saphyr::Error, file: &[u8]) -> String {
    let text = error.to_string();
    let is_limit =
        ["budget breached", "recursion limit", "alias replay"].iter().any(|own| text.contains(own));
    if is_limit {
        return format!("it is nested deeper than 64, or has too many values or aliases: {text}");
    }
    // Text that was copied from a web page can have these, which look like spaces.
    match String::from_utf8_lossy(file).lines().position(|line| line.contains('\u{a0}')) {
        Some(index) => format!("{text}; line {} has a no-break space", index + 1),
        None => text,
    }
}

#[cfg(test)]
mod matching_tests;
#[cfg(test)]
mod tests;
