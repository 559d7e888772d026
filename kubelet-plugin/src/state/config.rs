//! This node's config, kept current as the file and the node's labels change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_api::{ConfigFile, NodeConfig};
use polydra_families::Families;
use polydra_model::{Device, is_of_family};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::state::checks::{Check, Checks};
use crate::state::lead::Lead;
use crate::state::node::{NodeFacts, send_if_different};
use crate::status::report::{Notice, Notices};
use polydra_model::durable;

const POLL: Duration = Duration::from_secs(2);
/// An editor empties a file before it fills it, and an empty one is valid.
const STEADY_FOR: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub node: Arc<NodeConfig>,
    pub families_off: Vec<&'static str>,
    /// Why the file as it stands is not in force.
    pub problem: Option<String>,
}

impl Config {
    pub fn excludes(&self, device: &Device) -> bool {
        self.families_off.iter().any(|family| is_of_family(&device.name, family))
            || self.node.excludes(device)
    }
}

type Content = Result<Vec<u8>, String>;

/// The file, and a copy of its last good content that outlasts a restart.
pub struct Source {
    path: Option<PathBuf>,
    copy: PathBuf,
    content: Content,
    /// With none, the node offers no device, since any of them may be one that the file excludes.
    good: Option<(Vec<u8>, ConfigFile)>,
    problem: Option<String>,
}

impl Source {
    pub fn open(path: Option<PathBuf>, plugin_dir: &Path) -> Self {
        let copy = plugin_dir.join("last-good-config.yaml");
        let mut source = Self { path, copy, content: Ok(Vec::new()), good: None, problem: None };
        source.take(source.read());
        if source.good.is_none() {
            source.good = ConfigFile::read(&source.copy).ok().and_then(|bytes| {
                ConfigFile::from_bytes(&source.copy, &bytes).ok().map(|file| (bytes, file))
            });
        }
        source
    }

    /// The config from now on, and the task that keeps it current.
    pub fn follow(
        mut self,
        mut node: watch::Receiver<NodeFacts>,
        families: Families,
        lead: Lead,
        notices: Notices,
        checks: Arc<Checks>,
    ) -> (watch::Receiver<Config>, impl Future<Output = Result<()>>) {
        let (sender, receiver) = watch::channel(self.apply(&node.borrow(), &families));
        let task = async move {
            let (mut stored, mut told) = (None, None);
            loop {
                checks.set(Check::Config, self.check());
                if let Some((bytes, _)) = &self.good
                    && lead.is_held()
                    && stored.as_ref() != Some(bytes)
                {
                    stored = Some(bytes.clone());
                    if let Err(error) = durable::write(&self.copy, bytes) {
                        tracing::warn!(%error, "cannot keep a copy of the config");
                    }
                }
                let problem = sender.borrow().problem.clone();
                if let Some(problem) = problem.clone().filter(|_| told != problem) {
                    notices.send(Notice::warning("InvalidNodeConfig", problem));
                }
                told = problem;
                tokio::select! {
                    changed = node.changed() => changed?,
                    content = self.next_content() => self.take(content),
                    () = lead.gained(), if !lead.is_held() => {}
                }
                send_if_different(&sender, self.apply(&node.borrow(), &families));
            }
        };
        (receiver, task)
    }

    fn read(&self) -> Content {
        self.path
            .as_deref()
            .map_or(Ok(Vec::new()), ConfigFile::read)
            .map_err(|error| error.to_string())
    }

    async fn next_content(&self) -> Content {
        loop {
            sleep(POLL).await;
            let content = self.read();
            if content != self.content {
                sleep(STEADY_FOR).await;
                if content == self.read() {
                    return content;
                }
            }
        }
    }

    fn take(&mut self, content: Content) {
        let path = self.path.as_deref().unwrap_or(Path::new(""));
        let parse = |bytes: Vec<u8>| ConfigFile::from_bytes(path, &bytes).map(|file| (bytes, file));
        match content.clone().and_then(|bytes| parse(bytes).map_err(|error| error.to_string())) {
            Ok(good) => (self.good, self.problem) = (Some(good), None),
            Err(problem) => self.problem = Some(problem),
        }
        self.content = content;
    }

    fn check(&self) -> Result<(), String> {
        match (&self.good, &self.problem) {
            (None, Some(problem)) => Err(format!("no device is offered: {problem}")),
            _ => Ok(()),
        }
    }

    fn apply(&self, node: &NodeFacts, families: &Families) -> Config {
        let Some((_, file)) = &self.good else {
            return Config {
                families_off: families.iter().map(|family| family.name()).collect(),
                problem: self.check().err(),
                ..Config::default()
            };
        };
        let config = file.for_node(&node.labels);
        families.configure(&config.settings);
        let off = families.iter().filter(|family| !config.serves(family.as_ref()));
        Config {
            families_off: off.map(|family| family.name()).collect(),
            node: Arc::new(config),
            problem: self
                .problem
                .as_ref()
                .map(|problem| format!("the last good config stays in force: {problem}")),
        }
    }
}
