//! The annotation in which a class keeps the latest changes of an implementation's stage.
//!
//! It has one line of JSON for each change, oldest first. It is written in the same request as the
//! stage, so neither can be stored without the other.

use polydra_api::classes::Stage;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// All of an object's annotations share 256 KiB, so the changes and their texts are limited.
const KEPT_CHANGES: usize = 5;
const MAX_CAUSE_CHARACTERS: usize = 500;

/// One change of a stage. Its JSON is part of the output of `polydra classes`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    pub at: String,
    /// The user, as the API server knows them. It is empty if the server did not say.
    pub by: String,
    pub from: Stage,
    pub to: Stage,
    /// The AcceptanceRuns that passed.
    pub runs: Vec<String>,
    /// The AcceptanceRuns that those were compared with.
    pub baselines: Vec<String>,
    /// What `--force` overrode. It is empty unless the change was forced.
    pub overrode: String,
    /// What the user gave as `--reason`.
    pub reason: String,
}

pub fn annotation(implementation: &str) -> String {
    format!("stage.polydra.dev/{implementation}")
}

fn lines<'a>(class: &'a Value, implementation: &str) -> std::str::Lines<'a> {
    let annotations = class.pointer("/metadata/annotations");
    let trace = annotations.and_then(|all| all.get(annotation(implementation))?.as_str());
    trace.unwrap_or_default().lines()
}

/// The newest change that the class records.
pub fn last(class: &Value, implementation: &str) -> Option<Change> {
    serde_json::from_str(lines(class, implementation).next_back()?).ok()
}

/// The annotation's text with one more change. Earlier lines are kept as they are, so that one that
/// cannot be read never stops a rollback.
pub fn with(class: &Value, implementation: &str, change: &Change) -> String {
    let mut kept = Vec::from_iter(lines(class, implementation).rev().take(KEPT_CHANGES - 1));
    kept.reverse();
    let newest = json!(change).to_string();
    kept.push(&newest);
    kept.join("\n")
}

/// The causes as one text that is short enough to store.
pub fn summary(causes: &[String]) -> String {
    causes.join("; ").chars().take(MAX_CAUSE_CHARACTERS).collect()
}
