//! The flags of every command that discovers devices on this host.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use polydra_families::Flags;
use polydra_model::Journal;

/// The flags of every command that discovers on this host.
#[derive(Clone, clap::Args)]
pub struct HostArgs {
    /// Where this process sees the host's /
    #[arg(long, env = "POLYDRA_HOST_ROOT", value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,

    /// A file of NodeConfig documents
    #[arg(long, env = "POLYDRA_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The node's labels, which choose the NodeConfig document and describe a TPU slice
    #[arg(long, env = "POLYDRA_NODE_LABELS", value_name = "KEY=VALUE,...")]
    #[arg(value_delimiter = ',', value_parser = label)]
    pub node_labels: Vec<(String, String)>,

    /// The node's container runtime as `kubectl get nodes -o wide` shows it, for stacks that name
    /// one
    #[arg(long, env = "POLYDRA_CONTAINER_RUNTIME", value_name = "NAME://VERSION")]
    pub container_runtime: Option<String>,

    #[command(flatten)]
    pub families: Flags,

    /// The agent's journal of its changes to the hardware, if the command knows where that is.
    #[arg(skip)]
    pub journal: Option<Journal>,

    /// Whether the command goes on to limit devices' memory. Discovery then tries whether it can,
    /// and a family that can is left with its driver, which the command must release.
    #[arg(skip)]
    pub sets_limits: bool,
}

impl HostArgs {
    pub fn check_root(&self) -> Result<()> {
        let root = &self.host_root;
        ensure!(root.is_dir(), "--host-root {}: expected a directory", root.display());
        Ok(())
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
