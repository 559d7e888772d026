//! What the agent must learn before it starts its tasks, and the commands that run without them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use polydra_api::node_status::{MODE_LABEL, Mode};
use polydra_config::ConfigFile;
use polydra_kubernetes::ApiError;

use crate::args::Args;
use crate::dra::Sockets;
use crate::engine::cdi::{self, SpecDir};
use crate::engine::checkpoint::DraCheckpoint;
use crate::migration;
use crate::state::dra_api::{Dra, DraUnavailable};
use crate::state::node::NodeFacts;
use crate::state::serving::Stored;
use crate::state::tasks::blocking;
use polydra_ledger::{HolderKind, Ledger};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// The serving state to start with. That is what the node has stored, or else follows from the API
/// that its ledger or its ResourceSlices show it to be using.
pub async fn first_state(
    args: &Args,
    node: &NodeFacts,
    dra: &Result<Dra, DraUnavailable>,
    ledger: &Arc<Ledger>,
) -> Result<Stored> {
    if let (Some(Mode::Dra), Err(cause), None) =
        (args.mode.fixed(), dra, node.labels.get(MODE_LABEL))
    {
        bail!("--mode dra: {cause}");
    }
    if let Some(stored) = migration::Store::new(&args.plugin_dir()).read().await? {
        return Ok(stored);
    }
    // A ledger that cannot be read shows in its readiness check.
    let ledger = ledger.clone();
    let uids = blocking(move || ledger.uids()).await.unwrap_or_default();
    let kinds = Vec::from_iter(uids.iter().map(|uid| HolderKind::of(uid)));
    let has_published = match dra {
        Ok(dra) => retry_transient(|| dra.api.has_devices(&node.owner.name)).await?,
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

/// The `check-config` command, which finds the mistakes that would fail on every node. A bad flag
/// has stopped the program before this runs.
pub fn check_config(args: &Args) -> Result<()> {
    ConfigFile::load(args.config.as_deref())?;
    cdi::working_hook()?;
    println!("the flags and the config are valid");
    Ok(())
}

/// The `release` command, which frees the devices of a claim that the kubelet has forgotten.
pub fn release(args: &Args, claim_uid: &str) -> Result<()> {
    Sockets::check_kubelet_dir(args)?;
    let was_held = open_ledger(args)?.lock()?.release(claim_uid)?;
    ensure!(was_held, "this node holds nothing for claim UID {claim_uid}");
    println!("released {claim_uid}");
    Ok(())
}

/// Opens the node's ledger, with the CDI directory and the kubelet's checkpoint to rebuild it from.
pub fn open_ledger(args: &Args) -> Result<Ledger> {
    let dir = args.plugin_dir();
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(Ledger::new(
        dir,
        SpecDir::new(args.cdi_dir.clone()),
        DraCheckpoint::new(args.node_root(), &args.kubelet_dir),
    ))
}

/// Repeats a request until it succeeds or fails for good, so that the agent does not crash-loop
/// while the API server is down.
pub async fn retry_transient<T, F: Future<Output = Result<T, ApiError>>>(
    request: impl FnMut() -> F,
) -> Result<T, ApiError> {
    let for_ever = ConstantBuilder::new().with_delay(RETRY_INTERVAL).without_max_times();
    let warn = |error: &ApiError, _| tracing::warn!(%error, "waiting for the API server");
    request.retry(for_ever).when(ApiError::is_transient).notify(warn).await
}
