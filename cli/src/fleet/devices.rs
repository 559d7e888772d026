//! `polydra devices`: every device, and who holds it.

use std::mem::ManuallyDrop;

use anyhow::Result;
use serde::Serialize;

use super::device::Device;
use super::format::{device_table, or_unknown};
use super::scope::{Scope, node_name};
use super::view::Fleet;

use crate::terminal::{self, Cell};

const COLUMNS: [&str; 6] = ["NODE", "DEVICE", "MODEL", "MEMORY", "HEALTH", "API"];
/// The columns of `-o wide`, which show the software under each device.
const SOFTWARE_COLUMNS: [&str; 9] = [
    "ARCH",
    "RUNTIME",
    "DRIVER",
    "FIRMWARE",
    "STACK",
    "KERNEL",
    "OS-IMAGE",
    "CONTAINER-RUNTIME",
    "AGENT",
];

#[derive(clap::Args)]
pub struct Args {
    /// Only this node
    #[arg(value_parser = node_name)]
    node: Option<String>,

    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize)]
struct Answer<'a> {
    devices: &'a [Device<'a>],
    missing: &'a [String],
}

pub async fn run(Args { node, scope }: &Args) -> Result<()> {
    let client = scope.cluster.connect().await?;
    let query = scope.query(&client, node.as_deref());
    let fleet = ManuallyDrop::new(Fleet::read(&client, query, scope.kinds()).await?);
    fleet.ensure_visible()?;
    let mut devices = fleet.devices();
    devices.retain(|device| scope.shows(device));
    let answer = Answer { devices: &devices, missing: &fleet.missing };
    scope.output.print(&answer, |wide| text(&devices, wide))?;
    terminal::note(&fleet.missing);
    Ok(())
}

fn text(devices: &[Device], wide: bool) -> String {
    let more = if wide { &SOFTWARE_COLUMNS[..] } else { &[] };
    let has_enforced = devices.iter().any(|device| !device.enforced().is_empty());
    let enforced = if has_enforced { &["ENFORCED"][..] } else { &[] };
    let rows = devices.iter().map(|device| {
        let mut row = row(device, wide);
        row.extend(has_enforced.then(|| device.enforced().into()));
        row.push(device.holders_cell(wide));
        row
    });
    device_table(&[&COLUMNS, more, enforced, &["HOLDER"]].concat(), rows)
}

fn row(device: &Device, wide: bool) -> Vec<Cell> {
    let mut row = vec![
        device.node.into(),
        device.name_text().into(),
        device.model_text().into(),
        or_unknown(device.memory_gib.map(|gib| format!("{gib}Gi"))),
        device.health_cell(),
        device.api_text().into(),
    ];
    if wide {
        let (attributes, software) = (device.attributes, &device.software);
        let texts = [
            attributes.text("architecture"),
            attributes.text("runtime"),
            software.driver_version,
            software.firmware_version,
            attributes.text("stack"),
            software.kernel_version,
            software.os_image,
            software.container_runtime_version,
            software.agent_version,
        ];
        row.extend(texts.map(Cell::from));
    }
    row
}
