//! `polydra classes`: each class's implementations, with their stages, room, prices and results.

use anyhow::{Result, bail, ensure};
use polydra_api::acceptance::Outcome;
use polydra_api::classes::{Counts, KIND, Spec, Stage, Status};
use polydra_kubernetes::names::label;
use serde::Serialize;
use serde_json::Value;

use super::trace::{self, Change};
use crate::accept::{Run, judged_now, newest_first};
use crate::cluster::{self, Access, Collection, POLYDRA_API};
use crate::json::text;
use crate::terminal::{self, Cell, Tone};
use crate::{files, flags};

const COLUMNS: [&str; 7] =
    ["CLASS", "IMPLEMENTATION", "STAGE", "DEVICES", "FREE", "PRICE", "RESULT"];
const WIDE_COLUMNS: [&str; 4] = ["RUN", "STARTED", "NAMESPACES", "CHANGED"];

#[derive(clap::Args)]
pub struct Args {
    /// Only this AcceleratorClass
    #[arg(value_name = "CLASS", value_parser = label)]
    class: Option<String>,

    #[command(flatten)]
    output: flags::Output,

    #[command(flatten)]
    cluster: cluster::Flags,
}

/// The command's data. Its JSON is a public contract.
#[derive(Serialize)]
struct Answer {
    classes: Vec<Class>,
    missing: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Class {
    name: String,
    any_implementation: bool,
    /// The devices that a claim for the class itself can get.
    devices: Option<Counts>,
    implementations: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    stage: Stage,
    namespaces: Vec<String>,
    devices: Option<Counts>,
    price_per_hour: Option<f64>,
    last_run: Option<LastRun>,
    last_change: Option<Change>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LastRun {
    name: String,
    started_at: String,
    /// The result by the class's present bounds.
    result: Outcome,
    message: String,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let (classes, runs) = tokio::try_join!(
        Collection::new(POLYDRA_API, "acceleratorclasses").list::<Value>(&client),
        Collection::new(POLYDRA_API, "acceptanceruns").list(&client),
    )?;
    let mut classes = match classes {
        Access::Read(classes) => classes,
        Access::Forbidden => bail!("you may not list classes; ask for the role polydra-viewer"),
        Access::Missing => bail!("the cluster has no {KIND} type; classes need DRA and the chart"),
    };
    if let Some(name) = &args.class {
        classes.retain(|class| text(class, "/metadata/name") == name);
        ensure!(!classes.is_empty(), "the cluster has no {KIND} {name}; see polydra classes");
    }
    let mut answer = Answer { classes: Vec::new(), missing: Vec::new() };
    let are_runs_hidden = runs.is_forbidden();
    if are_runs_hidden {
        answer.missing.push("you may not list acceptanceruns, so the results are missing".into());
    }
    let runs = newest_first(runs.ok().unwrap_or_default());
    for class in &classes {
        match describe(class, &runs, &mut answer.missing) {
            Ok(described) => answer.classes.push(described),
            Err(error) => {
                let name = text(class, "/metadata/name");
                answer.missing.push(format!("{name} needs a newer polydra command: {error}"));
            }
        }
    }
    args.output.print(&answer, |wide| table(&answer.classes, are_runs_hidden, wide))?;
    terminal::note(&answer.missing);
    if classes.is_empty() {
        terminal::note(&["there is no class yet; polydra new-class makes one".into()]);
    }
    Ok(())
}

fn describe(class: &Value, runs: &[Run], notes: &mut Vec<String>) -> Result<Class> {
    let name = text(class, "/metadata/name");
    let spec: Spec = files::typed(class.get("spec").cloned().unwrap_or_default())?;
    let status: Option<Status> = files::typed(class.get("status").cloned().unwrap_or_default())?;
    let generation = class.pointer("/metadata/generation").and_then(Value::as_i64);
    let status = status.filter(|status| Some(status.observed_generation) == generation);
    if status.is_none() {
        notes.push(format!("the controller has not counted {name} since it last changed"));
    }
    let conditions = status.iter().flat_map(|status| &status.conditions);
    for unready in conditions.filter(|found| found.type_ == "Ready" && found.status != "True") {
        notes.push(format!("{name} is not ready: {}", unready.message));
    }
    let history = Vec::from_iter(runs.iter().filter(|run| run.spec.class == name).cloned());
    let rows = spec.implementations.iter().map(|implementation| {
        let mut counted = status.iter().flat_map(|status| &status.implementations);
        let counted = counted.find(|counted| counted.name == implementation.name);
        let newest = history.iter().find(|run| run.spec.implementation == implementation.name);
        let last_run = newest.map(|run| {
            let Run { name, spec } = judged_now(&spec, &history, run);
            LastRun {
                name,
                started_at: spec.started_at,
                result: spec.result,
                message: spec.message,
            }
        });
        Row {
            name: implementation.name.clone(),
            stage: implementation.stage,
            namespaces: implementation.namespaces.clone(),
            devices: counted.map(|counted| counted.devices),
            price_per_hour: implementation.price_per_hour,
            last_run,
            last_change: trace::last(class, &implementation.name),
        }
    });
    Ok(Class {
        name: name.into(),
        any_implementation: spec.any_implementation,
        implementations: rows.collect(),
        devices: status.map(|status| status.devices),
    })
}

fn table(classes: &[Class], are_runs_hidden: bool, wide: bool) -> String {
    let headings = [&COLUMNS[..], if wide { &WIDE_COLUMNS } else { &[] }].concat();
    let mut lines = Vec::new();
    for class in classes {
        let any = class.any_implementation.then(|| Row {
            name: "(any)".into(),
            stage: Stage::Validated,
            namespaces: Vec::new(),
            devices: class.devices,
            price_per_hour: None,
            last_run: None,
            last_change: None,
        });
        let rows = class.implementations.iter().chain(&any);
        lines.extend(rows.map(|row| cells(&class.name, row, are_runs_hidden)));
    }
    terminal::table(&headings, lines)
}

fn cells(class: &str, row: &Row, are_runs_hidden: bool) -> Vec<Cell> {
    let unknown = || Tone::Faint.cell("unknown");
    let count = |count: Option<u64>| count.map_or_else(unknown, |count| count.to_string().into());
    let run = row.last_run.as_ref();
    let result = match run.map(|run| run.result) {
        None if are_runs_hidden => unknown(),
        None => "".into(),
        Some(Outcome::Passed) => Tone::Good.cell("Passed"),
        Some(Outcome::Incomplete) => Tone::Warning.cell("Incomplete"),
        Some(Outcome::Failed) => Tone::Bad.cell("Failed"),
    };
    // A change to another stage than the present one was followed by an edit that left no trace.
    let change = row.last_change.as_ref().filter(|change| change.to == row.stage);
    let is_forced = change.is_some_and(|change| !change.overrode.is_empty());
    vec![
        class.into(),
        row.name.as_str().into(),
        format!("{}{}", row.stage.as_str(), if is_forced { " (forced)" } else { "" }).into(),
        count(row.devices.map(|devices| devices.matching)),
        count(row.devices.map(|devices| devices.free)),
        row.price_per_hour.map(|price| price.to_string()).unwrap_or_default().into(),
        result,
        run.map_or("", |run| &run.name).into(),
        run.map_or("", |run| &run.started_at).into(),
        row.namespaces.join(",").into(),
        change.map_or("", |change| &change.at).into(),
    ]
}
