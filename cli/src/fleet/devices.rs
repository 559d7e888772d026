//! `polydra devices`: every device, and who holds it.

use anyhow::Result;
use serde::Serialize;

use super::device::Device;
use super::words::or_unknown;
use super::{Scope, node_name, tell};

use crate::terminal::{self, Cell, table};

const COLUMNS: [&str; 6] = ["NODE", "DEVICE", "MODEL", "MEMORY", "HEALTH", "API"];
const MATRIX: [&str; 9] = [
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
    let client = scope.nodes.cluster.connect().await?;
    let fleet = scope.read(&client, node.as_deref(), false).await?.visible()?;
    let mut devices = fleet.devices(node.as_deref());
    devices.retain(|device| scope.shows(device));
    let answer = Answer { devices: &devices, missing: &fleet.missing };
    scope.nodes.output.print(&answer, |wide| text(&devices, wide))?;
    tell(&fleet.missing);
    Ok(())
}

fn text(devices: &[Device], wide: bool) -> String {
    if devices.is_empty() {
        terminal::tell("No devices found.");
        return String::new();
    }
    let matrix = if wide { &MATRIX[..] } else { &[] };
    table(&[&COLUMNS, matrix, &["HOLDER"]].concat(), devices.iter().map(|own| row(own, wide)))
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
        let matrix = [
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
        row.extend(matrix.map(Cell::from));
    }
    row.push(device.holders_cell(wide));
    row
}
