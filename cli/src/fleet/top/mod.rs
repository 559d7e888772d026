//! `polydra top`: what each device is doing now.

mod readings;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, ensure};
use kube::Client;
use polydra_api::node_status::DeviceTelemetry;
use polydra_model::Reading;
use serde::Serialize;

use super::device::{Device, Holder};
use super::read::Reader;
use super::words::or_unknown;
use super::{Scope, agents, node_name, tell};
use crate::files;
use crate::flags::Format;
use crate::terminal::{self, Cell, table};

const GIB: f64 = (1 << 30) as f64;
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
    #[arg(long, env = "POLYDRA_INTERVAL", value_name = "SECONDS", default_value = "5", value_parser = clap::value_parser!(u64).range(1..=86400))]
    interval: u64,

    #[command(flatten)]
    agents: agents::Flags,

    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Column {
    Utilization,
    Memory,
    Power,
    Temperature,
}

#[derive(Serialize)]
struct Answer<'a> {
    devices: Vec<Row<'a>>,
    missing: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    node: &'a str,
    name: &'a str,
    model: &'a str,
    #[serde(rename = "memoryGiB")]
    memory_gib: Option<u64>,
    age_seconds: Option<f64>,
    #[serde(flatten)]
    reading: Reading,
    holders: &'a [Holder<'a>],
    holders_hidden: bool,
    #[serde(skip)]
    device: &'a Device<'a>,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.scope.nodes.cluster.connect().await?;
    let proxy = args.scope.nodes.cluster.connect_without_retries().await?;
    show(args, &client, &proxy, "").await?;
    if !args.watch {
        return Ok(());
    }
    loop {
        tokio::time::sleep(Duration::from_secs(args.interval)).await;
        let between = match args.scope.nodes.output.output {
            Format::Json => "",
            Format::Yaml => "---\n",
            Format::Table | Format::Wide if io::stdout().is_terminal() => CLEAR_SCREEN,
            Format::Table | Format::Wide => "\n",
        };
        match show(args, &client, &proxy, between).await {
            // The cluster has answered before, and may again.
            Err(error) if !error.is::<io::Error>() => tell(&[format!("{error:#}")]),
            other => other?,
        }
    }
}

async fn show(args: &Args, client: &Client, proxy: &Client, before: &str) -> Result<()> {
    let (scope, node) = (&args.scope, args.node.as_deref());
    let reader = Reader { client, home: client.default_namespace() };
    let (fleet, agents) =
        tokio::try_join!(scope.read(client, node, false), args.agents.list(&reader))?;
    let mut devices = fleet.devices(node);
    devices.retain(|device| scope.shows(device));

    // Whoever has only the telemetry role learns of devices from the agents themselves.
    let is_open = !fleet.objects.reports.is_read()
        && scope.namespace().is_none()
        && scope.nodes.selector.is_none();
    let nodes: HashSet<_> = devices.iter().map(|device| device.node).collect();
    let is_wanted =
        |name: &str| nodes.contains(name) || is_open && node.is_none_or(|own| own == name);
    let readings = readings::read(proxy, &agents, is_wanted).await?;
    ensure!(
        !fleet.objects.is_blind() || readings.missing.is_empty() || !readings.by_node.is_empty(),
        readings.missing.join("; ")
    );
    let of_nodes = readings.by_node.iter();
    let by_device: BTreeMap<_, _> = of_nodes
        .flat_map(|(node, all)| all.iter().map(move |own| ((&**node, &*own.name), own)))
        .collect();
    let listed: HashSet<_> = devices.iter().map(|device| (device.node, device.name)).collect();
    let unlisted = by_device.keys().filter(|key| is_open && !listed.contains(key));
    devices.extend(
        unlisted.map(|(node, name)| Device { holders_hidden: true, ..Device::new(node, name) }),
    );
    devices.sort_by_key(|device| (device.node, device.name));

    let mut rows: Vec<_> = devices
        .iter()
        .map(|own| Row::new(own, by_device.get(&(own.node, own.name)).copied()))
        .collect();
    if let Some(column) = args.sort_by {
        rows.sort_by(|a, b| b.key(column).total_cmp(&a.key(column)));
    }
    let answer =
        Answer { devices: rows, missing: [&fleet.missing[..], &readings.missing].concat() };
    files::print(before)?;
    scope.nodes.output.print(&answer, |wide| text(&answer.devices, wide))?;
    tell(&answer.missing);
    Ok(())
}

fn text(rows: &[Row], wide: bool) -> String {
    if rows.is_empty() {
        terminal::tell("No devices found.");
        return String::new();
    }
    let first = ["NODE", "DEVICE", "MODEL", "UTIL", "MEMORY", "POWER", "TEMP"];
    let more = if wide { &["PROCESSES", "HEALTH", "AGE"][..] } else { &[] };
    table(&[&first, more, &["HOLDER"]].concat(), rows.iter().map(|row| row.cells(wide)))
}

impl<'a> Row<'a> {
    fn new(device: &'a Device, telemetry: Option<&DeviceTelemetry>) -> Self {
        Self {
            node: device.node,
            name: device.name,
            model: device.model,
            memory_gib: device.memory_gib,
            age_seconds: telemetry.map(|own| own.age_seconds),
            reading: telemetry.map(|own| own.reading.clone()).unwrap_or_default(),
            holders: &device.holders,
            holders_hidden: device.holders_hidden,
            device,
        }
    }

    fn key(&self, column: Column) -> f64 {
        let value = match column {
            Column::Utilization => self.reading.utilization,
            Column::Memory => self.reading.memory_used_bytes.map(|bytes| bytes as f64),
            Column::Power => self.reading.power_watts,
            Column::Temperature => self.reading.temperature_celsius,
        };
        value.unwrap_or(f64::NEG_INFINITY)
    }

    fn cells(&self, wide: bool) -> Vec<Cell> {
        let (device, reading) = (self.device, &self.reading);
        let size = self.memory_gib.map(|gib| format!("/{gib}")).unwrap_or_default();
        let utilization = reading.utilization.map(|own| format!("{:.0}%", own * 100.0));
        let mut cells = vec![
            self.node.into(),
            device.name_text().into(),
            device.model_text().into(),
            or_unknown(reading.asleep.then(|| "asleep".into()).or(utilization)),
            or_unknown(
                reading.memory_used_bytes.map(|own| format!("{:.1}{size}Gi", own as f64 / GIB)),
            ),
            or_unknown(reading.power_watts.map(|own| format!("{own:.0}W"))),
            or_unknown(reading.temperature_celsius.map(|own| format!("{own:.0}°C"))),
        ];
        if wide {
            cells.push(or_unknown(reading.processes.map(|own| own.to_string())));
            cells.push(device.health_cell());
            cells.push(self.age_seconds.map(|own| format!("{own:.0}s")).unwrap_or_default().into());
        }
        cells.push(device.holders_cell(wide));
        cells
    }
}
