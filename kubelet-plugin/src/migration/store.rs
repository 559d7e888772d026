//! `serving.json`, where the node's decisions are stored before they are acted on.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use polydra_model::versioned::{self, FormatError, ReadError};

use crate::state::serving::Stored;
use crate::state::tasks::blocking;

/// The file `serving.json` in the agent's directory.
pub struct Store(versioned::File);

impl Store {
    pub fn new(plugin_dir: &Path) -> Self {
        Self(versioned::File::new(plugin_dir.join("serving.json"), Stored::VERSION))
    }

    /// Returns `None` if there is no file, or if it is damaged. Starting over is safe, because a
    /// node with no state leaves a family to its vendor on any evidence of the vendor's plugin.
    pub async fn read(&self) -> Result<Option<Stored>> {
        let file = self.0.clone();
        blocking(move || read(&file)).await
    }

    /// Replaces the file. The new state is durable when this returns.
    pub async fn write(&self, stored: Stored) -> Result<()> {
        let file = self.0.clone();
        let written = blocking(move || file.write(&stored)).await;
        written.with_context(|| format!("cannot write {}", self.0.path().display()))
    }
}

fn read(file: &versioned::File) -> Result<Option<Stored>> {
    let path = file.path().display();
    match file.read() {
        Ok(stored) => Ok(stored),
        Err(ReadError::Io(error)) => Err(error).context(format!("cannot read {path}")),
        Err(ReadError::Format(FormatError::Newer(version))) => {
            bail!("{path} is in format {version}, from a newer Polydra; upgrade the agent")
        }
        Err(ReadError::Format(FormatError::Damaged(error))) => {
            tracing::error!(%path, %error, "the file is damaged; a copy ends in .damaged");
            drop(fs::copy(file.path(), file.path().with_extension("json.damaged")));
            Ok(None)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"version":1,"mode":"device-plugin","moving":true,"#,
        r#""families":{"acme":{"role":"releasing","rivalSeen":true,"draRivalSeen":false}},"#,
        r#""sides":{"acme-0":"dra"},"listed":["acme.com/a"],"everListed":["acme.com/a"]}"#,
    );

    #[tokio::test]
    async fn format_1_opens_whole_a_newer_one_is_refused_and_a_damaged_one_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let (path, store) = (dir.path().join("serving.json"), Store::new(dir.path()));
        let read = async |text: &str| {
            fs::write(&path, text).unwrap();
            store.read().await
        };
        store.write(read(FORMAT_1).await.unwrap().unwrap()).await.unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), FORMAT_1);
        assert!(read(r#"{"version":2}"#).await.unwrap_err().to_string().contains("newer Polydra"));
        assert_eq!(read("{\"vers").await.unwrap(), None);
        assert_eq!(fs::read(dir.path().join("serving.json.damaged")).unwrap(), b"{\"vers");
    }
}
