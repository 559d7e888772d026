//! The output formats of `polydra discover`. JSON and YAML are a public contract.

use std::collections::BTreeMap;

use anyhow::Result;
use polydra_kubernetes::Owner;
use polydra_model::{Device, Problem, Value, order};
use serde::Serialize;

use super::scan::Found;
use crate::terminal::{self, Cell};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
    Slices,
}

#[derive(Serialize)]
struct Report<'a> {
    devices: Vec<DeviceReport<'a>>,
    #[serde(rename = "onDemand", skip_serializing_if = "Vec::is_empty")]
    on_demand: Vec<DeviceReport<'a>>,
    problems: Vec<ProblemReport<'a>>,
}

#[derive(Serialize)]
struct DeviceReport<'a> {
    name: &'a str,
    attributes: BTreeMap<&'static str, Value>,
    capacity: BTreeMap<&'static str, String>,
    healthy: bool,
}

#[derive(Serialize)]
struct ProblemReport<'a> {
    family: &'a str,
    #[serde(flatten)]
    problem: &'a Problem,
}

pub fn render(found: &Found, format: Format, node: &str) -> Result<String> {
    Ok(match format {
        Format::Table if found.on_demand.is_empty() => table(&found.families.concat()),
        Format::Table => {
            format!("{}\nOn demand:\n{}", table(&found.families.concat()), table(&found.on_demand))
        }
        Format::Json => serde_json::to_string_pretty(&report(found))? + "\n",
        Format::Yaml => serde_saphyr::to_string(&report(found))?,
        Format::Slices => {
            let offered = |devices| {
                let healthy = <[Device]>::iter(devices).filter(|device| device.fault.is_none());
                order::for_first_fit(&healthy.collect::<Vec<_>>())
            };
            let healthy: Vec<_> = found
                .families
                .iter()
                .map(Vec::as_slice)
                .flat_map(offered)
                .chain(&found.on_demand)
                .collect();
            serde_saphyr::to_string_multiple(&polydra_slices::slices(
                &Owner { name: node.into(), uid: None },
                &healthy,
            ))?
        }
    })
}

fn device_report(device: &Device) -> DeviceReport<'_> {
    DeviceReport {
        name: &device.name,
        attributes: device.attributes(),
        capacity: device.capacity(),
        healthy: device.fault.is_none(),
    }
}

fn report(found: &Found) -> Report<'_> {
    let devices = found.families.iter().flatten().map(device_report);
    let on_demand = found.on_demand.iter().map(device_report).collect();
    let problems = found.problems.iter().map(|(family, problem)| ProblemReport { family, problem });
    Report { devices: devices.collect(), on_demand, problems: problems.collect() }
}

fn table(devices: &[Device]) -> String {
    const COLUMNS: [(&str, &str); 7] = [
        ("KIND", "kind"),
        ("MODEL", "model"),
        ("ARCH", "architecture"),
        ("GIB", "memoryGiB"),
        ("LINK", "interconnect"),
        ("DRIVER", "driverVersion"),
        ("PRECISIONS", "precisions"),
    ];
    if devices.is_empty() {
        return "No accelerators found.\n".into();
    }
    let mut columns = Vec::from(COLUMNS);
    columns.extend(
        devices.iter().any(|device| device.sharing.is_some()).then_some(("ENFORCED", "enforced")),
    );
    let headings =
        ["NAME", "HEALTHY"].into_iter().chain(columns.iter().map(|(heading, _)| *heading));
    let rows = devices.iter().map(|device| {
        let attributes = device.attributes();
        let value =
            |&(_, name): &(_, &str)| attributes.get(name).map(Value::to_string).unwrap_or_default();
        let healthy = if device.fault.is_none() { "yes" } else { "no" };
        let texts =
            [device.name.clone(), healthy.into()].into_iter().chain(columns.iter().map(value));
        texts.map(Cell::from).collect()
    });
    terminal::table(&headings.collect::<Vec<_>>(), rows)
}
