//! `polydra reset`, which asks the device's agent for a reset and follows it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use polydra_api::node_status::{
    DeviceStatus, HealthState, RESET_ANNOTATION, Repair, ResetRequest, ResetState,
};
use polydra_model::physical_name;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::target::{Flags, POLL_INTERVAL, Target};
use crate::signals::unless_interrupted;
use crate::terminal::{safe, tell};
use crate::{cluster, files, flags};

/// An agent that says nothing of the device for this long is not running, or knows no resets.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Why, to be kept in the node's event
    #[arg(long, env = "POLYDRA_REASON", value_name = "TEXT", value_parser = flags::reason)]
    reason: Option<String>,

    /// How long to wait for the device to be back in service
    #[arg(long, env = "POLYDRA_TIMEOUT", value_name = "DURATION", default_value = "10m")]
    #[arg(value_parser = flags::duration)]
    timeout: Duration,

    #[command(flatten)]
    target: Flags,
}

pub async fn run(args: &Args) -> Result<()> {
    let target = args.target.find(None).await?;
    let (device, whole) = (&target.device, physical_name(&target.device));
    ensure!(device == whole, "{device} is a partition, and only all of {whole} can be reset");
    // The agent checks this again, together with the neighbours that the reset would reach.
    if let Some(holder) = target.holders().await?.first() {
        bail!("{device} is held by {}; polydra drain frees it", holder.name);
    }
    let last = repair(&target.statuses().await?).last_request;
    let underway = last.filter(|answer| answer.state == ResetState::Underway);
    let request = ResetRequest {
        id: underway.map_or_else(|| Timestamp::now().to_string(), |answer| answer.id),
        reason: args.reason.clone().unwrap_or_default(),
        by: cluster::user(&target.client).await.unwrap_or_default(),
    };
    let outcome = unless_interrupted(async {
        target.annotate(RESET_ANNOTATION, device, Some(json!(request))).await?;
        follow(&target, &request.id, args.timeout).await
    })
    .await;
    // A reset that has begun goes on. One that has not must not come as a surprise later.
    outcome.and(target.annotate(RESET_ANNOTATION, device, None).await)?;
    files::print(&format!("{} has been reset, and is healthy\n", target.title()))
}

fn repair(statuses: &[DeviceStatus]) -> Repair {
    statuses.iter().find_map(|status| status.repair.clone()).unwrap_or_default()
}

async fn follow(target: &Target, id: &str, limit: Duration) -> Result<()> {
    let (started, device, mut shown) = (Instant::now(), &target.device, String::new());
    loop {
        let statuses = target.statuses().await?;
        let Repair { needs, message, last_request } = repair(&statuses);
        let answer = last_request.filter(|answer| answer.id == id).unwrap_or_default();
        let ill = statuses.iter().find(|status| status.health.state != HealthState::Healthy);
        let progress = match (answer.state.known(), ill) {
            (Some(ResetState::Refused), _) => bail!("{device} was not reset: {}", answer.message),
            (Some(ResetState::Failed), _) => bail!("its reset has failed: {}", answer.message),
            (Some(ResetState::Succeeded), None) if !statuses.is_empty() => return Ok(()),
            (Some(ResetState::Succeeded), _) if !needs.is_empty() => {
                bail!("{device} was reset, and still needs a {needs}: {message}")
            }
            (Some(ResetState::Succeeded), ill) => {
                ill.map_or("it is not found", |status| &status.health.message)
            }
            (Some(ResetState::Underway), _) => &message,
            (None, _) => {
                let is_silent = message.is_empty() && started.elapsed() > SILENCE_TIMEOUT;
                ensure!(!is_silent, "the node's agent does not answer; see polydra doctor");
                "its agent has yet to begin"
            }
        };
        ensure!(started.elapsed() < limit, "the time is up, and {progress}");
        if progress != shown {
            tell(&format!("{device}: {}", safe(progress)));
            shown = progress.into();
        }
        sleep(POLL_INTERVAL).await;
    }
}
