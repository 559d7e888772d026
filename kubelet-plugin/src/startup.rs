//! What the agent must learn before it can start its tasks.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use polydra_api::node_status::{MODE_LABEL, Mode};
use polydra_config::ConfigFile;
use polydra_slices::ApiError;

use crate::args::Args;
use crate::engine::cdi::{self, SpecDir};
use crate::engine::checkpoint::DraCheckpoint;
use crate::migration;
use crate::state::dra_api::{Dra, DraUnavailable};
use crate::state::node::NodeFacts;
use crate::state::serving::Stored;
use polydra_ledger::{HolderKind, Ledger};

/// What the node stored, or else the API that its ledger or slices show it to be using.
pub async fn first_state(
    args: &Args,
    node: &NodeFacts,
    dra: &Result<Dra, DraUnavailable>,
    ledger: &Ledger,
) -> Result<Stored> {
    if let (Some(Mode::Dra), Err(cause), None) =
        (args.mode.fixed(), dra, node.labels.get(MODE_LABEL))
    {
        bail!("--mode dra: {cause}");
    }
    if let Some(stored) = migration::File::new(&args.plugin_dir()).read()? {
        return Ok(stored);
    }
    let kinds: Vec<_> =
        ledger.uids().unwrap_or_default().iter().map(|uid| HolderKind::of(uid)).collect();
    let has_published = match dra {
        Ok(dra) => patiently(|| dra.api.has_devices(&node.owner.name)).await?,
        Err(_) => false,
    };
    let in_use = if kinds.contains(&HolderKind::AllocateResponse) {
        Some(Mode::DevicePlugin)
    } else {
        (has_published || kinds.contains(&HolderKind::Claim)).then_some(Mode::Dra)
    };
    Ok(migration::first_state(
        node,
        args.mode.fixed(),
        dra.as_ref().err().map(ToString::to_string).as_deref(),
        in_use,
    ))
}

/// Finds the mistakes that would fail on every node. The flags have been parsed by now.
pub fn check_config(args: &Args) -> Result<()> {
    ConfigFile::load(args.config.as_deref())?;
    cdi::working_hook()?;
    println!("the flags and the config are valid");
    Ok(())
}

pub fn open_ledger(args: &Args) -> Result<Ledger> {
    let dir = args.plugin_dir();
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(Ledger::new(
        dir,
        SpecDir::new(args.cdi_dir.clone()),
        DraCheckpoint::new(args.node_root(), &args.kubelet_dir),
    ))
}

/// Outlasts an API server that is down, rather than crash-looping with it.
pub async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, ApiError> {
    loop {
        match attempt().await {
            Err(error) if error.is_transient() => {
                tracing::warn!(%error, "waiting for the API server")
            }
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
