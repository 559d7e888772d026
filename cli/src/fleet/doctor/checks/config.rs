//! Rules of the node config that do nothing anywhere.

use std::collections::BTreeMap;

use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};

/// One document may serve different hardware, so a rule is a mistake only if it matches on none of
/// the document's nodes.
pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut check = Check::new("config");
    let mut by_document = BTreeMap::<_, Vec<_>>::new();
    for (node, report) in facts.objects.each_report() {
        if let Some(document) = report.config_document {
            by_document.entry(document).or_default().push((node, report));
        }
    }
    for (document, reports) in by_document {
        let rules = reports.first().into_iter().flat_map(|(_, report)| &report.unmatched_rules);
        let is_unmatched_on_all =
            |rule: &&_| reports.iter().all(|(_, report)| report.unmatched_rules.contains(*rule));
        for rule in rules.filter(is_unmatched_on_all) {
            check.add_for(
                reports.iter().map(|(node, _)| node),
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
    check.findings
}
