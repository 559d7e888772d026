//! Prints the answer of `polydra usage` for people.

use polydra_api::node_status::UsefulWhen;

use super::summary::{By, Usage};
use super::tally::{Count, Tally};
use crate::fleet::format::{UNKNOWN, first_few, number};
use crate::terminal::{Cell, Tone, table};

/// The width of a full bar, in characters.
const BAR: usize = 16;
/// How many waiting requests and idle holders are shown without `-o wide`.
const ROWS: usize = 20;
const LEGEND: &str = "█ useful  ▓ active  ▒ requested  ░ free  · not allocatable";

pub fn text(usage: &Usage, wide: bool) -> String {
    let group = match usage.by {
        By::Class => "CLASS",
        By::Model => "MODEL",
        By::Node => "NODE",
        By::Namespace => "NAMESPACE",
    };
    let groups = usage.groups.iter().map(|group| (group.name.as_str(), &group.tally));
    let whole = usage.total.installed.unwrap_or(usage.total.requested.known);
    let lacking = if usage.by == By::Namespace { "-" } else { UNKNOWN };
    let rows = groups.chain([("TOTAL", &usage.total)]);
    let bars: Vec<_> = rows.clone().map(|(_, tally)| bar(tally, whole)).collect();
    let unknown = if bars.iter().any(|bar| bar.contains('?')) { "  ? unknown" } else { "" };
    let headings = [group, "INSTALLED", "ALLOCATABLE", "REQUESTED", "ACTIVE", "USEFUL", "USAGE"];
    let states =
        table(&headings, rows.zip(bars).map(|((name, tally), bar)| row(name, tally, lacking, bar)));
    let key = format!("{LEGEND}{unknown}\n{}\n", threshold(&usage.useful_when));

    let waiting = usage.waiting.iter().map(|waiting| {
        let terms =
            if waiting.terms.is_empty() { String::new() } else { format!(" ({})", waiting.terms) };
        let pods =
            first_few(waiting.pods.iter().map(|pod| format!("{}/{pod}", waiting.namespace)), wide);
        vec![
            format!("{}{terms}", waiting.class).into(),
            number(waiting.devices).into(),
            pods.into(),
        ]
    });
    let costs = usage.idle.iter().filter_map(|idle| idle.cost_per_hour);
    let total = costs.reduce(|sum, cost| sum + cost);
    let idle = usage.idle.iter().map(|idle| {
        let state =
            if idle.active == Some(false) { "nothing on it" } else { "below the threshold" };
        let who = Tone::Warning.cell(idle.holder.who(wide));
        let cost = idle.cost_per_hour.map_or_else(|| "-".into(), |cost| format!("{cost:.2}"));
        let cells = [idle.node, idle.device, &idle.model, state].map(Cell::from);
        [who].into_iter().chain(cells).chain(total.map(|_| cost.into())).collect()
    });
    let waiting = section(&["WAITING FOR", "DEVICES", "PODS"], waiting, wide);
    let mut headings = vec!["IDLE HOLDER", "NODE", "DEVICE", "MODEL", "STATE"];
    headings.extend(total.map(|_| "COST/HOUR"));
    let idle = section(&headings, idle, wide);
    let total =
        total.map(|cost| format!("The idle holders with a price cost {cost:.2} an hour.\n"));
    format!("{states}\n{key}{waiting}{idle}{}", total.unwrap_or_default())
}

fn section(
    headings: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<Cell>>,
    wide: bool,
) -> String {
    let (all, shown) = (rows.len(), if wide { usize::MAX } else { ROWS });
    let text = format!("\n{}", table(headings, rows.take(shown)));
    match all {
        0 => String::new(),
        _ if all <= shown => text,
        _ => format!("{text}and {} more, which -o wide lists\n", all - shown),
    }
}

fn row(name: &str, tally: &Tally, lacking: &str, bar: String) -> Vec<Cell> {
    let plain = |devices: Option<f64>| {
        devices.map_or_else(|| Tone::Faint.cell(lacking), |devices| number(devices).into())
    };
    let count = |count: Count| match count.value() {
        None => Tone::Faint.cell(UNKNOWN),
        Some(known) if count.unknown > 0.0 => {
            format!("{} ({} {UNKNOWN})", number(known), number(count.unknown)).into()
        }
        Some(known) => number(known).into(),
    };
    let counts = [tally.requested, tally.active, tally.useful].map(count);
    let first = [name.into(), plain(tally.installed), plain(tally.allocatable)];
    first.into_iter().chain(counts).chain([bar.into()]).collect()
}

/// Draws the counts as layers from the left, each hiding the next. A namespace has no installed
/// devices, so its bar is drawn to the scale of the whole `fleet`.
fn bar(tally: &Tally, fleet: f64) -> String {
    let (whole, requested) = (tally.installed.unwrap_or(fleet), tally.requested);
    let layers = [
        ('█', tally.useful.known),
        ('▓', tally.active.known),
        ('▒', requested.known),
        ('?', requested.known + requested.unknown),
        ('░', tally.allocatable.unwrap_or_default()),
        ('·', tally.installed.unwrap_or_default()),
    ];
    let reaches = |place: usize, devices: f64| {
        devices > 0.0 && (place == 0 || (devices / whole * BAR as f64).round() > place as f64)
    };
    let sign =
        |place| layers.iter().find(|(_, devices)| reaches(place, *devices)).map(|(sign, _)| *sign);
    (0..BAR).map_while(sign).collect()
}

fn threshold(all: &[UsefulWhen]) -> String {
    let describe = |threshold: &UsefulWhen| {
        let time = match threshold.for_seconds {
            seconds if seconds % 60 == 0 => format!("{}m", seconds / 60),
            seconds => format!("{seconds}s"),
        };
        format!("{}% over {time}", number(threshold.utilization * 100.0))
    };
    match all {
        [] => "The threshold for useful work is unknown.".into(),
        [only] => format!("Useful means a mean utilization above {}.", describe(only)),
        _ => format!(
            "Useful means a mean utilization above, by node, {}.",
            first_few(all.iter().map(describe), false)
        ),
    }
}
