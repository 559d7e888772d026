//! Prints the plan and the result for people.

use std::collections::BTreeMap;

use polydra_api::node_status::FamilyState;

use super::node::{NodePlan, Outcome};
use crate::migrate::decide::affinity::{Exclusion, SourceChange};
use crate::terminal::{self, Cell};

/// A row of the table names at most this many holders.
const MAX_HOLDERS: usize = 3;

pub fn plan(nodes: &[NodePlan], to_restore: &[Exclusion]) -> String {
    let mut text = table(nodes);
    for node in nodes {
        let stranded = node
            .stranded
            .iter()
            .map(|stranded| format!("{} {}", stranded.workload, stranded.reason));
        let lines: String = (node.changes.iter().map(|change| ("change", change.clone())))
            .chain(stranded.map(|line| ("would not schedule", line)))
            .chain(node.notes.iter().map(|note| ("note", note.clone())))
            .chain(node.blockers.iter().map(|blocker| ("blocked", blocker.clone())))
            .map(|(kind, line)| format!("  {kind}: {line}\n"))
            .collect();
        let verdict = match node.outcome {
            Outcome::Done => format!("nothing to do: {}", node.message),
            Outcome::Skipped if node.blockers.is_empty() => format!("skipped: {}", node.message),
            Outcome::Skipped => "skipped".into(),
            _ if node.changes.is_empty() => "under way; will wait for it".into(),
            _ => "will migrate".into(),
        };
        text += &format!("\n{}: {verdict}\n{lines}", node.name);
    }
    let changes = nodes.iter().flat_map(|node| &node.source_changes);
    for change in BTreeMap::from_iter(changes.map(|change| (&change.daemon_set, change))).values() {
        text += &source_change(change);
    }
    for Exclusion { daemon_set: set, .. } in to_restore {
        text += &format!("\nDaemonSet {set} gets its affinity back once no node is taken over.\n");
    }
    text
}

fn source_change(SourceChange { daemon_set, owner, values }: &SourceChange) -> String {
    // JSON is valid YAML, so it serves if the YAML writer fails.
    let values = serde_saphyr::to_string(values).unwrap_or_else(|_| format!("{values:#}\n"));
    format!(
        "
The node affinity of DaemonSet {daemon_set} belongs to {owner}.
An edit by anyone else fails its next upgrade, or is undone by it. Commit this to the chart's
values, or to the pod template, and apply it. It changes nothing on a node that is not taken over.

{values}"
    )
}

pub fn summary(nodes: &[NodePlan]) -> String {
    let labels = [
        (Outcome::Done, "done"),
        (Outcome::Skipped, "skipped"),
        (Outcome::Failed, "failed"),
        (Outcome::Pending, "still to migrate"),
    ];
    let counts = labels.into_iter().filter_map(|(outcome, label)| {
        let count = nodes.iter().filter(|node| node.outcome == outcome).count();
        (count > 0).then(|| format!("{count} {label}"))
    });
    format!("Nodes: {}.", counts.collect::<Vec<_>>().join(", "))
}

fn table(nodes: &[NodePlan]) -> String {
    let mut rows = Vec::new();
    for node in nodes {
        if node.families.is_empty() {
            rows.push([node.name.as_str(), "-", "-", "-", "-"].map(Cell::from).into());
        }
        for family in &node.families {
            let served_by = match family.state {
                FamilyState::Served | FamilyState::LeftToVendor => family.served_by.into(),
                state => format!("{} ({state:?})", family.served_by),
            };
            let mut holders: Vec<_> = family.holders.iter().take(MAX_HOLDERS).cloned().collect();
            match family.holders.len() {
                0 => holders.push("-".into()),
                all if all > MAX_HOLDERS => holders.push(format!("{} more", all - MAX_HOLDERS)),
                _ => {}
            }
            let (name, held) = (family.name.clone(), format!("{}/{}", family.held, family.devices));
            let texts = [node.name.clone(), name, served_by, held, holders.join(", ")];
            rows.push(texts.map(Cell::from).into());
        }
    }
    terminal::table(&["NODE", "FAMILY", "SERVED-BY", "HELD", "HOLDERS"], rows)
}
