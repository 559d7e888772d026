//! Prints a report for people.

use polydra_api::classes::record::Record;
use polydra_api::describe_limits;

use super::report::{Allocation, Cause, Funnel, Report, describe_request};
use crate::terminal::{Cell, Tone, safe, table};

/// How many characters of a step's name are shown without `-o wide`.
const STEP_WIDTH: usize = 100;

pub fn text(report: &Report, is_wide: bool) -> String {
    let Report { kind, namespace, name, cause, .. } = report;
    let tone = match cause {
        Cause::CannotEvaluate | Cause::Unknown => Tone::Warning,
        cause if *cause >= Cause::Fits => Tone::Good,
        _ => Tone::Bad,
    };
    let pod = report.pod.as_ref().filter(|_| *kind != "Pod").map(|pod| format!(" (pod {pod})"));
    let title = format!("{kind} {namespace}/{name}{}: ", pod.unwrap_or_default());
    let head = format!("{}{}", safe(&title), tone.paint(&format!("{cause:?}")));
    let mut parts =
        vec![section(&head, lines(report.findings.iter().map(|finding| &finding.message)))];
    parts.extend(report.funnels.iter().map(|funnel| funnel_section(funnel, is_wide)));

    let blockers = report.in_the_way.iter().map(|blocker| {
        let (pods, devices) = (blocker.pods.join(","), blocker.devices.join(","));
        cells([&blocker.node, &blocker.namespace, &pods, &blocker.claim, &devices])
    });
    let headings = ["NODE", "NAMESPACE", "PODS", "CLAIM", "DEVICES"];
    parts.push(section("In the way:", rows(&headings, blockers)));
    let nearest = report.nearest.iter().map(|nearest| {
        let request = describe_request(&nearest.claim, &nearest.request);
        format!("{request}: {} (on {})", nearest.change, nearest.node)
    });
    parts.push(section("Nearest that would fit now:", lines(nearest)));

    let allocations = report.allocations.iter().map(|allocation| {
        let Allocation { claim, request, driver, pool, device, share } = allocation;
        let share = Vec::from_iter(share.iter().map(|(name, size)| format!("{name}={size}")));
        cells([claim, request, driver, pool, device, &share.join(",")])
    });
    let headings = ["CLAIM", "REQUEST", "DRIVER", "POOL", "DEVICE", "SHARE"];
    parts.push(section("Allocated:", rows(&headings, allocations)));
    parts.extend(report.records.iter().map(record_section));
    parts.push(section("The scheduler says:", lines(&report.scheduler)));
    parts.extend(report.notes.iter().map(|note| format!("Note: {}\n", safe(note))));
    if !report.missing.is_empty() {
        parts.push(format!("Missing: you may not read {}.\n", report.missing.join(", ")));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn funnel_section(funnel: &Funnel, is_wide: bool) -> String {
    let steps = funnel.steps.iter().map(|step| {
        let name = match step.name.char_indices().nth(STEP_WIDTH).filter(|_| !is_wide) {
            Some((end, _)) => format!("{}…", &step.name[..end]),
            None => step.name.clone(),
        };
        let name = match (step.failed, &*step.detail) {
            (Some(_), _) => Tone::Bad.cell(format!("{name}  <- fails here")),
            (None, "") => name.into(),
            (None, doubt) => Tone::Warning.cell(format!("{name}  <- {doubt}")),
        };
        vec![step.devices.to_string().into(), step.most_on_one_node.to_string().into(), name]
    });
    let count = funnel.count.map_or("all".into(), |count| count.to_string());
    let title =
        format!("For {}, which needs {count}:", describe_request(&funnel.claim, &funnel.request));
    section(&safe(&title), rows(&["DEVICES", "BEST NODE", "STEP"], steps))
}

fn record_section(record: &Record) -> String {
    let software = &record.software;
    let (os, kernel) = (&software.os_image, &software.kernel_version);
    let facts = [
        format!("started  {}", record.started_at),
        format!("image    {} {}", record.image, record.image_digest),
        format!(
            "node     {}: {os}, kernel {kernel}, {}",
            record.node, software.container_runtime_version
        ),
    ];
    let placed = (!record.placement.is_empty()).then(|| format!("placed   {}", record.placement));
    let limits = record.devices.iter().filter_map(|device| {
        Some(format!("share    {}: {}", device.device, describe_limits(device.limits?)))
    });
    let missing = record.missing.iter().map(|what| format!("missing  {what}"));
    let devices = record.devices.iter().map(|device| {
        cells([
            &device.device,
            &device.device_class,
            &device.implementation,
            &device.product,
            &device.memory_gib.to_string(),
            &device.partition,
            &device.driver_version,
            &device.firmware_version,
            &device.id,
        ])
    });
    let headings =
        ["DEVICE", "CLASS", "IMPLEMENTATION", "PRODUCT", "GIB", "PART", "DRIVER", "FIRMWARE", "ID"];
    let title = format!("Allocation record of container {}:", safe(&record.container));
    section(
        &title,
        lines(facts.into_iter().chain(placed).chain(limits).chain(missing))
            + &rows(&headings, devices),
    )
}

fn cells<const N: usize>(texts: [&String; N]) -> Vec<Cell> {
    texts.map(|text| Cell::from(text.as_str())).into()
}

/// A table, or nothing at all if it would have no rows.
fn rows(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<Cell>>) -> String {
    if rows.len() == 0 { String::new() } else { table(headings, rows) }
}

fn lines(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|text| format!("{}\n", safe(text.as_ref()))).collect()
}

/// A title over an indented body, or nothing at all if the body is empty.
fn section(title: &str, body: String) -> String {
    let indented: String = body.lines().map(|line| format!("  {line}\n")).collect();
    if body.is_empty() { body } else { format!("{title}\n{indented}") }
}
