//! The admin's file of `NodeConfig` documents, and which of them a node takes.

use std::io;
use std::path::{Path, PathBuf};

use polydra_families::{Families, Flags};
use polydra_model::text::{self, NotText};
use polydra_model::{Labels, bounded};
use serde::{Deserialize, Deserializer, de};

use crate::field_error::FieldError;
use crate::node_config::{Document, NodeConfig};

/// A ConfigMap, which is where the file usually comes from, holds only 1 MiB.
const MAX_MIB: usize = 4;
const MAX_DOCUMENTS: usize = 10_000;

/// Why a config file cannot be used. Its message fits in a Kubernetes event.
#[derive(Debug, thiserror::Error)]
#[error("config file {}: {}", path.display(), bounded::message(cause))]
pub struct ConfigError {
    path: PathBuf,
    cause: Box<Cause>,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error("more than {MAX_DOCUMENTS} documents")]
    TooManyDocuments,
    #[error("document {number}: {message}{hint}")]
    Malformed { number: usize, message: String, hint: String },
    #[error("document {number}: {error}")]
    Invalid { number: usize, error: FieldError },
}

/// A config file in which every document is valid. The default has no documents.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFile {
    documents: Vec<SelectedConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct SelectedConfig {
    node_selector: Labels,
    config: NodeConfig,
}

/// A document whose errors name the field. The YAML parser's own give only a line and a column.
struct WithFieldPath(Document);

impl<'de> Deserialize<'de> for WithFieldPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize(deserializer).map(Self).map_err(de::Error::custom)
    }
}

impl ConfigFile {
    /// Reads and checks the file at `path`. With no path, the result has no documents.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        path.map_or_else(|| Ok(Self::default()), |path| Self::from_bytes(path, &Self::read(path)?))
    }

    /// The bytes of the file, for [`Self::from_bytes`], unless it is too large to be a config.
    pub fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
        bounded::read(path, MAX_MIB)
            .map_err(|error| ConfigError { path: path.into(), cause: Box::new(error.into()) })
    }

    /// Checks the bytes of a file. `path` is used only in the error.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::parse(bytes).map_err(|cause| ConfigError { path: path.into(), cause: cause.into() })
    }

    fn parse(bytes: &[u8]) -> Result<Self, Cause> {
        bounded::check_size(bytes.len(), MAX_MIB)?;
        let text = text::decode(bytes)?;
        let families = Families::new(&Flags::default());
        let mut documents = Vec::new();
        for (parsed, number) in serde_saphyr::read(&mut text.as_bytes()).zip(1..) {
            if number > MAX_DOCUMENTS {
                return Err(Cause::TooManyDocuments);
            }
            let WithFieldPath(mut document) = parsed.map_err(|error| Cause::Malformed {
                number,
                message: error.to_string(),
                hint: text::no_break_space_hint(&text),
            })?;
            let node_selector = document.node_selector.take().unwrap_or_default();
            let config = NodeConfig::new(number, document, &families)
                .map_err(|error| Cause::Invalid { number, error })?;
            documents.push(SelectedConfig { node_selector, config });
        }
        Ok(Self { documents })
    }

    /// The first document whose `nodeSelector` matches these labels, or else the defaults.
    pub fn for_node(&self, labels: &Labels) -> NodeConfig {
        let selected = self.documents.iter().find(|document| {
            document.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        });
        selected.map(|document| document.config.clone()).unwrap_or_default()
    }

    /// Whether a node's labels can change which document it takes.
    pub fn selects_by_label(&self) -> bool {
        self.documents.iter().any(|document| !document.node_selector.is_empty())
    }
}

#[cfg(test)]
mod matching_tests;
#[cfg(test)]
mod tests;
