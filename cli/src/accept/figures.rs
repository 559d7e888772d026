//! Reads the figures and settings that a Job reports in its container's termination message.

use std::collections::BTreeMap;

use polydra_api::acceptance::RunSpec;
use serde_json::{Map, Value};

use super::settings::REPORTED;
use crate::json::as_text;

/// A name with this prefix is a setting and not a figure, even if its value is a number.
const SETTING: &str = "setting.";

/// Why the termination messages cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FiguresError {
    #[error("the termination message is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("the termination message has {0:?}, which is not NAME=VALUE")]
    NotAPair(String),
    #[error("the figure {name:?} is {value:?}, not a number; text needs a name like {SETTING}NAME")]
    NotANumber { name: String, value: String },
    #[error("the Job reported several values of {SETTING}{0}")]
    ConflictingSetting(String),
}

/// Adds the messages of a run's pods to the run. A figure that several pods report is their mean.
pub fn add<'a>(
    run: &mut RunSpec,
    messages: impl Iterator<Item = &'a str>,
) -> Result<(), FiguresError> {
    let mut figures = BTreeMap::<String, Vec<f64>>::new();
    for message in messages {
        for (name, value) in pairs(message)? {
            if let Some(name) = name.strip_prefix(SETTING) {
                let earlier = run.settings.insert(format!("{REPORTED}{name}"), value.clone());
                if earlier.is_some_and(|earlier| earlier != value) {
                    return Err(FiguresError::ConflictingSetting(name.into()));
                }
                continue;
            }
            match value.parse::<f64>() {
                Ok(number) if number.is_finite() => figures.entry(name).or_default().push(number),
                _ => return Err(FiguresError::NotANumber { name, value }),
            }
        }
    }
    let mean = |numbers: Vec<f64>| numbers.iter().map(|number| number / numbers.len() as f64).sum();
    run.figures = figures.into_iter().map(|(name, numbers)| (name, mean(numbers))).collect();
    Ok(())
}

/// The names and values in a message, which is either `NAME=VALUE` lines or a flat JSON object.
fn pairs(message: &str) -> Result<Vec<(String, String)>, FiguresError> {
    if message.trim_start().starts_with('{') {
        let fields: Map<String, Value> = serde_json::from_str(message)?;
        return Ok(fields.into_iter().map(|(name, value)| (name, as_text(&value))).collect());
    }
    let pair = |line: &str| match line.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.trim().into(), value.trim().into())),
        _ => Err(FiguresError::NotAPair(line.into())),
    };
    message.lines().map(str::trim).filter(|line| !line.is_empty()).map(pair).collect()
}
