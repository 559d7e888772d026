//! What a Job reports in its container's termination message.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::settings::REPORTED;
use super::stored::Run;

/// Before a name that is a setting although its value is a number.
const SETTING: &str = "setting.";

/// Adds the messages of its pods to a run. A figure that several report is their mean.
pub fn add<'a>(run: &mut Run, messages: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut figures = BTreeMap::<String, Vec<f64>>::new();
    for message in messages {
        for (name, value) in pairs(message)? {
            if let Some(name) = name.strip_prefix(SETTING) {
                let earlier = run.settings.0.insert(format!("{REPORTED}{name}"), value.clone());
                if earlier.is_some_and(|earlier| earlier != value) {
                    return Err(format!("the Job reported several values of {SETTING}{name}"));
                }
                continue;
            }
            let number = value.parse().ok().filter(|number: &f64| number.is_finite());
            let number = number.ok_or_else(|| {
                format!(
                    "the figure {name:?} is {value:?}, not a number; text needs a name like \
                     {SETTING}NAME"
                )
            })?;
            figures.entry(name).or_default().push(number);
        }
    }
    let mean = |all: Vec<f64>| all.iter().map(|own| own / all.len() as f64).sum();
    run.figures = figures.into_iter().map(|(name, all)| (name, mean(all))).collect();
    Ok(())
}

/// From `NAME=VALUE` lines, or a flat JSON object.
fn pairs(message: &str) -> Result<Vec<(String, String)>, String> {
    if message.trim_start().starts_with('{') {
        let fields: Map<_, _> = serde_json::from_str(message)
            .map_err(|error| format!("the termination message is not JSON: {error}"))?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        return Ok(fields.into_iter().map(|(name, value)| (name, text(value))).collect());
    }
    let pair = |line: &str| match line.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.trim().into(), value.trim().into())),
        _ => Err(format!("the termination message has {line:?}, which is not NAME=VALUE")),
    };
    message.lines().map(str::trim).filter(|line| !line.is_empty()).map(pair).collect()
}
