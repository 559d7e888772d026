//! Keeps the node's [`Config`] current as the config file and the Node's labels change.
//!
//! An invalid file never takes effect. The last good content stays in force, and the leader keeps
//! a copy of it in the plugin directory, so that it also outlasts a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_config::ConfigFile;
use polydra_families::Families;
use polydra_model::durable;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::state::checks::{Check, Checks};
use crate::state::config::Config;
use crate::state::events::{Event, Events};
use crate::state::leader::Leader;
use crate::state::node::NodeFacts;
use crate::state::send_if_different;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long new content must stay the same before it is used. An editor empties a file before it
/// fills it, and an empty file is a valid config.
const SETTLE_TIME: Duration = Duration::from_millis(300);

/// The result of one read of the file. Two reads are compared to detect a change.
#[derive(Clone, PartialEq)]
enum Content {
    Bytes(Vec<u8>),
    /// The file could not be read, and the text says why.
    Unreadable(String),
}

impl Content {
    /// Blocks on the disk. An agent without `--config` behaves as if the file were empty.
    fn read(path: Option<&Path>) -> Self {
        path.map_or(Ok(Vec::new()), ConfigFile::read)
            .map_or_else(|error| Self::Unreadable(error.to_string()), Self::Bytes)
    }
}

struct ValidFile {
    bytes: Vec<u8>,
    parsed: ConfigFile,
}

/// The config file, and its last good content.
pub struct Source {
    path: Option<PathBuf>,
    copy_path: PathBuf,
    /// What the file last held, whether or not that is valid.
    content: Content,
    /// While this is `None` the node offers no device, because the file may exclude any of them.
    last_good: Option<ValidFile>,
    /// Why `content` is not valid, or `None` if it is.
    problem: Option<String>,
}

impl Source {
    /// Reads the file, or the copy if the file is invalid. This blocks, so it is for startup.
    pub fn open(path: Option<PathBuf>, plugin_dir: &Path) -> Self {
        let content = Content::read(path.as_deref());
        let mut source = Self {
            path,
            copy_path: plugin_dir.join("last-good-config.yaml"),
            content: Content::Bytes(Vec::new()),
            last_good: None,
            problem: None,
        };
        source.accept(content);
        if source.last_good.is_none() {
            source.last_good = ConfigFile::read(&source.copy_path).ok().and_then(|bytes| {
                let parsed = ConfigFile::from_bytes(&source.copy_path, &bytes).ok()?;
                Some(ValidFile { bytes, parsed })
            });
        }
        source
    }

    /// Returns a channel with the config in force, and the task that keeps it current.
    pub fn follow(
        mut self,
        mut node: watch::Receiver<NodeFacts>,
        families: Families,
        leader: Leader,
        events: Events,
        checks: Arc<Checks>,
    ) -> (watch::Receiver<Config>, impl Future<Output = Result<()>>) {
        let (sender, receiver) = watch::channel(self.apply(&node.borrow(), &families));
        let task = async move {
            let (mut copied_bytes, mut reported_problem) = (None, None);
            loop {
                checks.set(Check::Config, self.why_nothing_is_offered().map_or(Ok(()), Err));
                if let Some(ValidFile { bytes, .. }) = &self.last_good
                    && leader.is_elected()
                    && copied_bytes.as_ref() != Some(bytes)
                {
                    copied_bytes = Some(bytes.clone());
                    self.write_copy(bytes.clone()).await?;
                }
                let problem = sender.borrow().problem.clone();
                if let Some(problem) = problem.clone().filter(|_| reported_problem != problem) {
                    events.send(Event::warning("InvalidNodeConfig", problem));
                }
                reported_problem = problem;
                tokio::select! {
                    changed = node.changed() => changed?,
                    content = self.changed_content() => self.accept(content?),
                    () = leader.elected(), if !leader.is_elected() => {}
                }
                send_if_different(&sender, self.apply(&node.borrow(), &families));
            }
        };
        (receiver, task)
    }

    /// A failed write is only logged, because the config in memory is still good.
    async fn write_copy(&self, bytes: Vec<u8>) -> Result<()> {
        let path = self.copy_path.clone();
        if let Err(error) = spawn_blocking(move || durable::write(&path, &bytes)).await? {
            tracing::warn!(%error, "cannot keep a copy of the config");
        }
        Ok(())
    }

    /// Polls the file until it has new content that has settled.
    async fn changed_content(&self) -> Result<Content> {
        let Some(path) = &self.path else { return std::future::pending().await };
        let read = || {
            let path = path.clone();
            spawn_blocking(move || Content::read(Some(&path)))
        };
        loop {
            sleep(POLL_INTERVAL).await;
            let content = read().await?;
            if content != self.content {
                sleep(SETTLE_TIME).await;
                if content == read().await? {
                    return Ok(content);
                }
            }
        }
    }

    /// Makes `content` the last good content if it is valid, and otherwise records why it is not.
    fn accept(&mut self, content: Content) {
        let path = self.path.as_deref().unwrap_or(Path::new(""));
        self.problem = match &content {
            Content::Unreadable(problem) => Some(problem.clone()),
            Content::Bytes(bytes) => match ConfigFile::from_bytes(path, bytes) {
                Ok(parsed) => {
                    self.last_good = Some(ValidFile { bytes: bytes.clone(), parsed });
                    None
                }
                Err(error) => Some(error.to_string()),
            },
        };
        self.content = content;
    }

    /// Returns the message for a node that has never had a valid config.
    fn why_nothing_is_offered(&self) -> Option<String> {
        let problem = self.problem.as_ref().filter(|_| self.last_good.is_none())?;
        Some(format!("no device is offered: {problem}"))
    }

    /// Selects this node's document, and passes its settings to the families.
    fn apply(&self, node: &NodeFacts, families: &Families) -> Config {
        let Some(file) = &self.last_good else {
            return Config {
                families_off: families.iter().map(|family| family.name()).collect(),
                problem: self.why_nothing_is_offered(),
                ..Config::default()
            };
        };
        let config = file.parsed.for_node(&node.labels);
        families.configure(&config.settings);
        let turned_off = families.iter().filter(|family| !config.serves(family.as_ref()));
        let stays_in_force = |problem| format!("the last good config stays in force: {problem}");
        Config {
            families_off: turned_off.map(|family| family.name()).collect(),
            node: Arc::new(config),
            problem: self.problem.as_ref().map(stays_in_force),
        }
    }
}
