//! `polydra usage` as text.

use polydra_api::node_status::UsefulWhen;

use super::tally::{Count, Tally};
use super::{By, Usage};
use crate::fleet::words::{UNKNOWN, number, some};
use crate::terminal::{Cell, Tone, table};

const BAR: usize = 16;
/// Of the waiting and the idle, outside `-o wide`.
const ROWS: usize = 20;
const LEGEND: &str = "█ useful  ▓ active  ▒ requested  ░ free  · not allocatable";

pub fn text(usage: &Usage, wide: bool) -> String {
    let group = match usage.by {
        By::Class => "CLASS",
        By::Model => "MODEL",
        By::Node => "NODE",
        By::Namespace => "NAMESPACE",
    };
    let groups = usage.groups.iter().map(|own| (own.name.as_str(), &own.tally));
    let whole = usage.total.installed.unwrap_or(usage.total.requested.known);
    let lacking = if usage.by == By::Namespace { "-" } else { UNKNOWN };
    let rows = groups.chain([("TOTAL", &usage.total)]);
    let bars: Vec<_> = rows.clone().map(|(_, tally)| bar(tally, whole)).collect();
    let unknown = if bars.iter().any(|bar| bar.contains('?')) { "  ? unknown" } else { "" };
    let headings = [group, "INSTALLED", "ALLOCATABLE", "REQUESTED", "ACTIVE", "USEFUL", "USAGE"];
    let states =
        table(&headings, rows.zip(bars).map(|((name, tally), bar)| row(name, tally, lacking, bar)));
    let key = format!("{LEGEND}{unknown}\n{}\n", threshold(&usage.useful_when));

    let waiting = usage.waiting.iter().map(|own| {
        let terms = if own.terms.is_empty() { String::new() } else { format!(" ({})", own.terms) };
        let pods = some(own.pods.iter().map(|pod| format!("{}/{pod}", own.namespace)), wide);
        vec![format!("{}{terms}", own.class).into(), number(own.devices).into(), pods.into()]
    });
    let idle = usage.idle.iter().map(|own| {
        let state = if own.active == Some(false) { "nothing on it" } else { "below the threshold" };
        let who = Tone::Warning.cell(own.holder.who(wide));
        vec![who, own.node.into(), own.device.into(), own.model.as_str().into(), state.into()]
    });
    let waiting = section(&["WAITING FOR", "DEVICES", "PODS"], waiting, wide);
    let idle = section(&["IDLE HOLDER", "NODE", "DEVICE", "MODEL", "STATE"], idle, wide);
    format!("{states}\n{key}{waiting}{idle}")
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
        devices.map_or_else(|| Tone::Faint.cell(lacking), |own| number(own).into())
    };
    let count = |own: Count| match own.value() {
        None => Tone::Faint.cell(UNKNOWN),
        Some(known) if own.unknown > 0.0 => {
            format!("{} ({} {UNKNOWN})", number(known), number(own.unknown)).into()
        }
        Some(known) => number(known).into(),
    };
    let counts = [tally.requested, tally.active, tally.useful].map(count);
    let first = [name.into(), plain(tally.installed), plain(tally.allocatable)];
    first.into_iter().chain(counts).chain([bar.into()]).collect()
}

/// Each state lies over the next. A namespace's is drawn against the whole fleet.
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
    let sign = |place| layers.iter().find(|layer| reaches(place, layer.1)).map(|layer| layer.0);
    (0..BAR).map_while(sign).collect()
}

fn threshold(all: &[UsefulWhen]) -> String {
    let one = |own: &UsefulWhen| {
        let time = match own.for_seconds {
            seconds if seconds % 60 == 0 => format!("{}m", seconds / 60),
            seconds => format!("{seconds}s"),
        };
        format!("{}% over {time}", number(own.utilization * 100.0))
    };
    match all {
        [] => "The threshold for useful work is unknown.".into(),
        [only] => format!("Useful means a mean utilization above {}.", one(only)),
        _ => format!(
            "Useful means a mean utilization above, by node, {}.",
            some(all.iter().map(one), false)
        ),
    }
}
