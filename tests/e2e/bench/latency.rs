//! How long a prepare takes. Every sample is a new claim, and the plugins take turns.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use polydra_e2e::NVIDIA;
use tokio::time::sleep;

use crate::claims::Claims;
use crate::plugin::{Plugin, Process};
use crate::report::{Report, Samples};

const WARM_UP: usize = 10;
const HELD: usize = 500;
/// Gives the API server and its watchers time to finish with what came before.
const PAUSE: Duration = Duration::from_millis(40);

/// The time until all the devices are prepared, by one call each, for each plugin.
async fn sample<const N: usize>(
    claims: &Claims,
    plugins: [&Plugin; N],
    devices: &[String],
    rounds: usize,
) -> Result<[Samples; N]> {
    let mut all = plugins.map(|_| Samples::default());
    for round in 0..WARM_UP + rounds {
        for (plugin, samples) in plugins.iter().zip(&mut all) {
            let allocated =
                try_join_all(devices.iter().map(|device| claims.allocate(device))).await?;
            sleep(PAUSE).await;
            let started = Instant::now();
            try_join_all(allocated.iter().map(|claim| plugin.prepare(claim))).await?;
            if round >= WARM_UP {
                samples.push(started.elapsed().as_secs_f64() * 1e3);
            }
            sleep(PAUSE).await;
            for claim in &allocated {
                plugin.unprepare(claim).await?;
                claims.delete(claim).await?;
            }
        }
    }
    Ok(all)
}

pub async fn against_the_floor(claims: &Claims, report: &mut Report) -> Result<()> {
    let process = Process::agent("")?;
    let (agent, (_floor, floor)) = (process.connect().await?, Process::floor().await?);
    let devices = NVIDIA.await_published(8);
    for (measure, count, rounds, most) in
        [("Prepare, over the floor", 1, 150, 1.1), ("Eight at once, over the floor", 8, 60, 1.5)]
    {
        let devices = devices.get(..count).context("too few devices")?;
        let [agent, floor] = sample(claims, [&agent, &floor], devices, rounds).await?;
        let detail = format!("agent {agent}, floor {floor}");
        report.add(measure, (agent.median() / floor.median(), most), "x", &detail);
    }
    Ok(())
}

/// Compares a prepare beside 500 held claims, which are shares of the eight GPUs, with one alone.
pub async fn with_a_full_ledger(claims: &Claims, report: &mut Report) -> Result<()> {
    let process = Process::agent("sharing: [{by: shares, shares: 64}]")?;
    let (agent, (_floor, floor)) = (process.connect().await?, Process::floor().await?);
    NVIDIA.await_published(8 * 64);
    let devices = claims.devices().await?;
    let (others, free) = devices.split_at(HELD);
    let free = free.get(..1).context("too few replicas")?;

    let [empty, floor_then] = sample(claims, [&agent, &floor], free, 150).await?;
    let mut held = Vec::new();
    for device in others {
        let claim = claims.allocate(device).await?;
        agent.prepare(&claim).await?;
        held.push(claim);
    }
    ensure!(NVIDIA.held().len() == HELD, "the ledger has {} claims", NVIDIA.held().len());
    sleep(Duration::from_secs(10)).await;
    let [full, floor_now] = sample(claims, [&agent, &floor], free, 150).await?;
    for claim in &held {
        agent.unprepare(claim).await?;
        claims.delete(claim).await?;
    }
    let detail = format!("{full} against {empty}; the floor was {floor_now} and {floor_then}");
    report.add("With 500 claims, over none", (full.median() / empty.median(), 1.2), "x", &detail);
    Ok(())
}
