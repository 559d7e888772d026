//! What a check finds. Its JSON is a public contract.

use serde::Serialize;

use crate::cluster::Access;
use crate::fleet::format::first_few;
use crate::terminal::{Tone, safe};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Nothing is broken, but some feature is not available.
    Info,
    /// The check could not be made.
    Unknown,
    Warning,
    /// Makes the command fail.
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    check: &'static str,
    pub status: Status,
    message: String,
    /// The nodes, slices or subjects that it is true of.
    about: Vec<String>,
    /// Empty only if all is well.
    fix: String,
}

/// Collects the findings of one check.
pub struct Check {
    name: &'static str,
    pub findings: Vec<Finding>,
}

impl Check {
    pub fn new(name: &'static str) -> Self {
        Self { name, findings: Vec::new() }
    }

    /// Adds a finding about the whole cluster.
    pub fn add(&mut self, status: Status, message: impl Into<String>, fix: impl Into<String>) {
        self.push(Vec::new(), status, message.into(), fix.into());
    }

    /// Adds a finding about some objects, unless there are none.
    pub fn add_for(
        &mut self,
        about: impl IntoIterator<Item = impl ToString>,
        status: Status,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let about = Vec::from_iter(about.into_iter().map(|name| name.to_string()));
        if !about.is_empty() {
            self.push(about, status, message.into(), fix.into());
        }
    }

    /// Returns whether the objects could be read, and adds a finding if that was forbidden.
    pub fn needs<T>(&mut self, objects: &Access<T>, plural: &str) -> bool {
        if objects.is_forbidden() {
            let fix = format!("run this as someone who may list {plural}");
            self.add(Status::Unknown, format!("you may not list {plural}"), fix);
        }
        objects.is_read()
    }

    /// Returns the findings, or if there are none, one that says all is well.
    pub fn or_ok(mut self, message: impl Into<String>) -> Vec<Finding> {
        if self.findings.is_empty() {
            self.add(Status::Ok, message, "");
        }
        self.findings
    }

    fn push(&mut self, mut about: Vec<String>, status: Status, message: String, fix: String) {
        about.sort();
        about.dedup();
        self.findings.push(Finding { check: self.name, status, message, about, fix });
    }
}

impl Finding {
    pub fn text(&self, wide: bool) -> String {
        let (tone, label) = match self.status {
            Status::Ok => (Tone::Good, "ok     "),
            Status::Info => (Tone::Plain, "info   "),
            Status::Unknown => (Tone::Faint, "unknown"),
            Status::Warning => (Tone::Warning, "warning"),
            Status::Failed => (Tone::Bad, "FAILED "),
        };
        let mut message = self.message.clone();
        if !self.about.is_empty() {
            message += &format!(": {}", first_few(&self.about, wide));
        }
        let mut text = format!("{}  {:9}  {}\n", tone.paint(label), self.check, safe(&message));
        if !self.fix.is_empty() {
            text += &format!("{:20}fix: {}\n", "", safe(&self.fix));
        }
        text
    }
}
