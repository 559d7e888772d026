//! `polydra cordon` and `polydra uncordon`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use polydra_api::node_status::{CORDON_ANNOTATION, Cordon};
use polydra_model::{is_within, physical_name};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::taint_rules;
use super::target::{Flags, POLL_INTERVAL, Target};
use crate::terminal::safe;
use crate::{cluster, files, flags};

const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "cordon")]
pub struct Args {
    /// Why, to be kept on the node and shown with the device
    #[arg(long, env = "POLYDRA_REASON", value_name = "TEXT", value_parser = flags::reason)]
    pub reason: Option<String>,

    #[command(flatten)]
    pub target: Flags,
}

pub async fn run(args: &Args) -> Result<()> {
    cordon(&args.target.find(None).await?, args.reason.as_deref()).await
}

/// Returns once no new claim or pod can get the device. An earlier cordon keeps its reason, its
/// user and its time, unless there is a new reason.
pub async fn cordon(target: &Target, reason: Option<&str>) -> Result<()> {
    let earlier = Cordon::all_in(&target.annotations).remove(&target.device);
    let cordon = match earlier.filter(|earlier| reason.is_none_or(|new| new == earlier.reason)) {
        Some(earlier) => earlier,
        None => {
            let cordon = Cordon {
                reason: reason.unwrap_or_default().into(),
                by: cluster::user(&target.client).await.unwrap_or_default(),
                at: format!("{:.0}", Timestamp::now()),
            };
            target.annotate(CORDON_ANNOTATION, &target.device, Some(json!(cordon))).await?;
            cordon
        }
    };
    taint_rules::add(target).await?;
    let deadline = Instant::now() + CONFIRMATION_TIMEOUT;
    while !is_in_force(target).await? {
        ensure!(
            Instant::now() < deadline,
            "the cordon is stored, but the node's agent has not confirmed it in {} s; see polydra \
             doctor",
            CONFIRMATION_TIMEOUT.as_secs()
        );
        sleep(POLL_INTERVAL).await;
    }
    files::print(&format!("{} is {}\n", target.title(), safe(&cordon.describe())))
}

async fn is_in_force(target: &Target) -> Result<bool> {
    Ok(target.statuses().await?.iter().all(|status| status.cordon.is_some())
        && target.slice_entries().await?.iter().all(|entry| entry.blocking_taint().is_some()))
}

/// Ends the cordons of the device and of its partitions.
pub async fn undo(flags: &Flags) -> Result<()> {
    let target = flags.find(Some(CORDON_ANNOTATION)).await?;
    let (cordons, whole) = (Cordon::all_in(&target.annotations), physical_name(&target.device));
    if whole != target.device && cordons.contains_key(whole) {
        bail!("{} is cordoned as part of {whole}, so uncordon that", target.device);
    }
    let within = Vec::from_iter(cordons.keys().filter(|name| is_within(name, &target.device)));
    // Its rules may have outlived an annotation that was removed by hand.
    for device in within.iter().copied().chain([&target.device]) {
        taint_rules::remove(&target, device).await?;
    }
    for device in &within {
        target.annotate(CORDON_ANNOTATION, device, None).await?;
    }
    let state = if within.is_empty() { "was not cordoned" } else { "is no longer cordoned" };
    files::print(&format!("{} {state}\n", target.title()))
}
