//! `polydra top`: what each device is doing now.

mod readings;
mod row;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::Client;
use polydra_api::node_status::ShareTelemetry;
use serde::Serialize;

use self::row::{Column, Row};
use super::agents;
use super::device::{Device, Holder};
use super::scope::{Scope, node_name};
use super::view::Fleet;
use crate::flags::Format;
use crate::{files, terminal};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Only this node
    #[arg(value_parser = node_name)]
    node: Option<String>,

    /// Put the highest first [default: by node and device]
    #[arg(long, env = "POLYDRA_SORT_BY", value_name = "COLUMN")]
    sort_by: Option<Column>,

    /// Go on showing it until interrupted
    #[arg(short, long, env = "POLYDRA_WATCH")]
    watch: bool,

    /// The pause between two looks of --watch
    #[arg(long, env = "POLYDRA_INTERVAL", value_name = "SECONDS", default_value = "5")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86400))]
    interval: u64,

    #[command(flatten)]
    agents: agents::Flags,

    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize)]
struct Answer<'a> {
    devices: Vec<Row<'a>>,
    missing: Vec<String>,
}

/// Why one round of reading and printing failed.
enum Failure {
    /// The cluster could not be read. A watch goes on, since the cluster may answer again.
    Read(anyhow::Error),
    /// The output could not be written, which ends a watch.
    Print(anyhow::Error),
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.scope.cluster.connect().await?;
    let proxy = args.scope.cluster.connect_without_retries().await?;
    match show(args, &client, &proxy, "").await {
        Err(Failure::Read(error) | Failure::Print(error)) => return Err(error),
        Ok(()) if !args.watch => return Ok(()),
        Ok(()) => {}
    }
    let separator = match args.scope.output.output {
        Format::Json => "",
        Format::Yaml => "---\n",
        Format::Table | Format::Wide if io::stdout().is_terminal() => CLEAR_SCREEN,
        Format::Table | Format::Wide => "\n",
    };
    loop {
        tokio::time::sleep(Duration::from_secs(args.interval)).await;
        match show(args, &client, &proxy, separator).await {
            Ok(()) => {}
            Err(Failure::Read(error)) => terminal::note(&[format!("{error:#}")]),
            Err(Failure::Print(error)) => return Err(error),
        }
    }
}

/// Reads the fleet and its telemetry once, and prints them after `separator`.
async fn show(
    args: &Args,
    client: &Client,
    proxy: &Client,
    separator: &str,
) -> Result<(), Failure> {
    let (scope, node) = (&args.scope, args.node.as_deref());
    let fleet = Fleet::read(client, scope.query(client, node), scope.kinds());
    let (fleet, agents) =
        tokio::try_join!(fleet, args.agents.list(client)).map_err(Failure::Read)?;
    let mut devices = fleet.devices();
    devices.retain(|device| scope.shows(device));

    // A user who has only the telemetry role learns of devices from the agents themselves.
    let asks_every_agent =
        !fleet.objects.reports.is_read() && scope.namespace().is_none() && scope.selector.is_none();
    let nodes: HashSet<_> = devices.iter().map(|device| device.node).collect();
    let is_wanted = |name: &str| {
        nodes.contains(name) || asks_every_agent && node.is_none_or(|node| node == name)
    };
    let readings = readings::read(proxy, &agents, is_wanted).await.map_err(Failure::Read)?;
    if fleet.objects.is_blind() && readings.by_node.is_empty() && !readings.missing.is_empty() {
        return Err(Failure::Read(anyhow!(readings.missing.join("; "))));
    }
    let mut by_device = BTreeMap::new();
    for (node, of_node) in &readings.by_node {
        by_device.extend(of_node.iter().map(|telemetry| ((&**node, &*telemetry.name), telemetry)));
    }
    if asks_every_agent {
        let listed: HashSet<_> = devices.iter().map(|device| (device.node, device.name)).collect();
        for (node, name) in by_device.keys().filter(|key| !listed.contains(key)) {
            devices.push(Device { holders_hidden: true, ..Device::new(node, name) });
        }
        devices.sort_by_key(|device| (device.node, device.name));
    }

    let telemetry = |device: &Device| by_device.get(&(device.node, device.name)).copied();
    for device in &mut devices {
        let shares = telemetry(device).map_or(&[][..], |telemetry| &telemetry.shares);
        add_memory_use(&mut device.holders, shares);
    }
    let mut rows = Vec::from_iter(devices.iter().map(|device| Row::new(device, telemetry(device))));
    if let Some(column) = args.sort_by {
        rows.sort_by(|left, right| right.value(column).total_cmp(&left.value(column)));
    }
    let answer =
        Answer { devices: rows, missing: [&fleet.missing[..], &readings.missing].concat() };
    files::print(separator).map_err(Failure::Print)?;
    scope.output.print(&answer, |wide| row::text(&answer.devices, wide)).map_err(Failure::Print)?;
    terminal::note(&answer.missing);
    // A single run is about to exit, but a watch must free each round's objects.
    if !args.watch {
        std::mem::forget(fleet);
    }
    Ok(())
}

fn add_memory_use(holders: &mut [Holder], shares: &[ShareTelemetry]) {
    for holder in holders {
        if let Some(share) = shares.iter().find(|share| share.uid == holder.uid) {
            holder.memory_limit_bytes = share.memory_limit_bytes;
            holder.memory_used_bytes = share.memory_used_bytes;
        }
    }
}
