//! What each check showed. The JSON form is a public contract.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use polydra_families::probe::Outcome;
use polydra_model::{Device, Problem, is_of_family, is_within};
use serde::{Deserialize, Serialize};

use crate::terminal::{self, Tone};

/// The checks, in the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    Discovery,
    Container,
    Nodes,
    Isolation,
    Driver,
    Runtime,
    Kernel,
    Limit,
}

impl Check {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The outcome of each check of one device.
#[derive(Clone, Default)]
pub struct Findings(BTreeMap<Check, Outcome>);

impl Findings {
    pub fn of(check: Check, outcome: Outcome) -> Self {
        Self([(check, outcome)].into())
    }

    pub fn set(&mut self, check: Check, outcome: Outcome) {
        self.0.insert(check, outcome);
    }

    pub fn get(&self, check: Check) -> Option<&Outcome> {
        self.0.get(&check)
    }

    /// Gives this outcome to the first of `checks` that has none, and marks the rest as not tried.
    pub fn end_with(&mut self, checks: &[Check], outcome: Outcome) {
        let mut open = checks.iter().filter(|check| !self.0.contains_key(check)).copied();
        let (Some(first), rest) = (open.next(), open.collect::<Vec<_>>()) else { return };
        let because = match &outcome {
            Outcome::NotTried(_) => outcome.clone(),
            _ => Outcome::NotTried(format!("the {} check failed", first.name())),
        };
        self.0.extend(rest.into_iter().map(|check| (check, because.clone())));
        self.set(first, outcome);
    }

    /// The last check that has failed so far.
    pub fn failure(&self) -> Option<Check> {
        let failed = self.0.iter().rfind(|(_, outcome)| matches!(outcome, Outcome::Failed(_)));
        failed.map(|(check, _)| *check)
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.0.values().for_each(|outcome| tally.count(outcome));
        tally
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    passed: usize,
    failed: usize,
    not_tried: usize,
}

impl Tally {
    fn count(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Passed(_) => &mut self.passed,
            Outcome::Failed(_) => &mut self.failed,
            Outcome::NotTried(_) => &mut self.not_tried,
        } += 1;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{} passed, {} failed, {} not tried",
            self.passed, self.failed, self.not_tried
        )
    }
}

#[derive(Serialize)]
struct Row {
    /// The device's name, or the family's if none of its devices was found.
    device: String,
    check: Check,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Default, Serialize)]
pub struct Report {
    checks: Vec<Row>,
    /// The problems of discovery that hide no device.
    notes: Vec<String>,
    summary: Tally,
}

impl Report {
    /// Starts a report from discovery's problems. Hardware that has a problem and is missing from
    /// `devices` has failed, because no pod could get it.
    pub fn of_discovery(
        problems: &[(&str, Problem)],
        devices: &[&Device],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Self {
        let mut report = Self::default();
        for (family, problem) in problems {
            let subject = problem.device.as_deref().unwrap_or(family);
            let is_found = devices.iter().any(|device| match &problem.device {
                Some(name) => is_within(&device.name, name),
                None => is_of_family(&device.name, family),
            });
            if !is_found && is_wanted(subject) {
                let failed = Outcome::Failed(problem.message.clone());
                report.add(subject, Findings::of(Check::Discovery, failed));
            } else {
                report.notes.push(format!("{subject}: {}", problem.message));
            }
        }
        report
    }

    pub fn has(&self, device: &str) -> bool {
        self.checks.iter().any(|row| row.device == device)
    }

    pub fn add(&mut self, device: &str, findings: Findings) {
        for (check, outcome) in findings.0 {
            self.summary.count(&outcome);
            self.checks.push(Row { device: device.into(), check, outcome });
        }
    }

    /// The report for people. Checks of one device that were not tried for the same reason share a
    /// line.
    pub fn table(&self) -> String {
        let share_a_line =
            |one: &Row, next: &Row| (&one.device, &one.outcome) == (&next.device, &next.outcome);
        let lines = self.checks.chunk_by(share_a_line).filter_map(|rows| {
            let Row { device, check, outcome } = rows.first()?;
            let (result, detail) = match outcome {
                Outcome::Passed(detail) => (Tone::Good.cell("passed"), detail),
                Outcome::Failed(detail) => (Tone::Bad.cell("FAILED"), detail),
                Outcome::NotTried(detail) => (Tone::Warning.cell("not tried"), detail),
            };
            let checks = match (rows.len(), check) {
                (1, _) => check.name(),
                (_, Check::Container) => "all".into(),
                _ => "the rest".into(),
            };
            Some(vec![device.into(), checks.into(), result, detail.into()])
        });
        let mut text = terminal::table(&["DEVICE", "CHECK", "RESULT", "DETAIL"], lines);
        for note in &self.notes {
            text += &format!("note: {}\n", terminal::safe(note));
        }
        format!("{text}\n{}\n", self.summary)
    }

    /// Fails if a check has failed, or if none has passed.
    pub fn verdict(&self) -> Result<()> {
        ensure!(self.summary.failed == 0, "{} of the checks failed", self.summary.failed);
        ensure!(!self.checks.is_empty(), "this host has no accelerator to verify");
        ensure!(self.summary.passed > 0, "no check could be tried, so nothing is verified");
        Ok(())
    }
}
