//! What the node has decided, stored before it is acted on. Later releases must read this whole.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use polydra_model::durable;

use crate::state::serving::Stored;

#[derive(Clone)]
pub struct File(PathBuf);

impl File {
    pub fn new(plugin_dir: &Path) -> Self {
        Self(plugin_dir.join("serving.json"))
    }

    /// A damaged file counts as none, which errs on the side of a rival.
    pub fn read(&self) -> Result<Option<Stored>> {
        let path = self.0.display();
        let bytes = match std::fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {path}"))?,
        };
        let json = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default();
        let version =
            json.get("version").and_then(serde_json::Value::as_u64).unwrap_or(Stored::VERSION);
        ensure!(
            version <= Stored::VERSION,
            "{path} is in format {version}, from a newer Polydra; upgrade the agent"
        );
        let stored = serde_json::from_slice(&bytes).inspect_err(|error| {
            tracing::error!(%path, %error, "the file is damaged; a copy ends in .damaged");
            drop(std::fs::write(self.0.with_extension("json.damaged"), &bytes));
        });
        Ok(stored.ok())
    }

    pub async fn write(&self, stored: &Stored) -> Result<()> {
        let (path, bytes) = (self.0.clone(), serde_json::to_vec(stored)?);
        let written = tokio::task::spawn_blocking(move || durable::write(&path, &bytes)).await?;
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"version":1,"mode":"device-plugin","moving":true,"families":{"acme":{"role":"releasing","rivalSeen":true,"draRivalSeen":false}},"sides":{"acme-0":"dra"},"listed":["acme.com/a"],"everListed":["acme.com/a"]}"#;

    #[test]
    fn format_1_opens_whole_a_newer_one_is_refused_and_a_damaged_one_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let read = |text: &str| {
            std::fs::write(dir.path().join("serving.json"), text).unwrap();
            File::new(dir.path()).read()
        };
        assert_eq!(serde_json::to_string(&read(FORMAT_1).unwrap().unwrap()).unwrap(), FORMAT_1);
        assert!(read(r#"{"version":2}"#).unwrap_err().to_string().contains("newer Polydra"));
        assert_eq!(read("{\"vers").unwrap(), None);
        assert_eq!(std::fs::read(dir.path().join("serving.json.damaged")).unwrap(), b"{\"vers");
    }
}
