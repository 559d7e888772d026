//! Rules of the node config that do nothing anywhere.

use std::collections::BTreeMap;

use super::{Check, Facts, Finding, Status};
use crate::fleet::objects::Report;

/// One document serves unlike nodes, so a rule is a mistake only if it matches on none of them.
pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut check = Check::new("config");
    let mut by_document = BTreeMap::<_, Vec<&Report>>::new();
    for report in facts.objects.reports.items() {
        if let Some(document) = report.status.config_document {
            by_document.entry(document).or_default().push(report);
        }
    }
    for (document, reports) in by_document {
        let rules = reports.first().into_iter().flat_map(|report| &report.status.unmatched_rules);
        let is_unmatched_on_all =
            |rule: &&_| reports.iter().all(|report| report.status.unmatched_rules.contains(*rule));
        for rule in rules.filter(is_unmatched_on_all) {
            check.add_for(
                reports.iter().map(|report| &report.metadata.name),
                Status::Warning,
                format!(
                    "{} ({}) of node config document {document} matches no device on any of that \
                     document's nodes",
                    rule.rule, rule.devices
                ),
                "compare it with polydra devices -o yaml, and correct or remove it",
            );
        }
    }
    check.1
}
