//! The combinations of software that an admin has validated.

use glob::Pattern;
use polydra_families::Families;
use polydra_model::{Device, Discovery, Problem};
use serde::{Deserialize, Deserializer};

use crate::matcher::{self, Matcher};

/// A stack's components that are the node's, not a device's. Empty means unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeSoftware<'a> {
    pub os: &'a str,
    pub kernel: &'a str,
    pub container_runtime: &'a str,
}

const COMPONENTS: [&str; 5] = ["os", "kernel", "driver", "firmware", "containerRuntime"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Written {
    name: String,
    devices: Option<matcher::Written>,
    #[serde(deserialize_with = "present")]
    os: Option<String>,
    #[serde(deserialize_with = "present")]
    kernel: Option<String>,
    #[serde(deserialize_with = "present")]
    driver: Option<String>,
    #[serde(deserialize_with = "present")]
    firmware: Option<String>,
    #[serde(deserialize_with = "present")]
    container_runtime: Option<String>,
}

/// A key with no value is a mistake, and must not come to mean "any".
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    name: String,
    pub devices: Matcher,
    /// In the order of [`COMPONENTS`].
    pins: Vec<Option<(String, Pattern)>>,
}

impl Stack {
    /// The error goes on from the stack's path.
    pub fn new(written: Written, families: &Families) -> Result<Self, String> {
        let Written { name, devices, os, kernel, driver, firmware, container_runtime } = written;
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_plain || !(1..=63).contains(&name.len()) {
            return Err(format!(
                ".name: expected 1 to 63 letters, digits, '-', '_' or '.', found {name:?}"
            ));
        }
        let devices = Matcher::of_rule(devices, families)?;
        if devices.asks_for("stack") {
            return Err(".devices.stack: a stack cannot depend on a stack".into());
        }
        let texts = [os, kernel, driver, firmware, container_runtime];
        if texts.iter().all(Option::is_none) {
            return Err(format!(": expected at least one of {}", COMPONENTS.join(", ")));
        }
        let pins = COMPONENTS.iter().zip(texts).map(|(component, text)| {
            text.map(pin).transpose().map_err(|error| format!(".{component}: {error}"))
        });
        Ok(Self { name, devices, pins: pins.collect::<Result<_, _>>()? })
    }

    /// A phrase for each component that is not as the stack has it. An unknown one never is.
    fn differences(&self, device: &Device, node: NodeSoftware) -> Vec<String> {
        let found = [
            node.os,
            node.kernel,
            &device.driver_version,
            &device.firmware,
            node.container_runtime,
        ];
        let differs = |((component, found), pin): ((&str, &str), &Option<(String, Pattern)>)| {
            let (text, pattern) = pin.as_ref()?;
            match found {
                "" => Some(format!("{component} is unknown, not {text:?}")),
                _ if pattern.matches(found) => None,
                _ => Some(format!("{component} is {found:?}, not {text:?}")),
            }
        };
        COMPONENTS.into_iter().zip(found).zip(&self.pins).filter_map(differs).collect()
    }
}

/// Only `*` is special, since firmware versions have brackets.
fn pin(text: String) -> Result<(String, Pattern), String> {
    if text.is_empty() || text.contains("**") {
        return Err(format!("expected text in which a single * is any text, found {text:?}"));
    }
    let parts: Vec<_> = text.split('*').map(Pattern::escape).collect();
    Ok((text, Pattern::new(&parts.join("*")).map_err(|error| error.to_string())?))
}

/// Gives each device the first stack that it matches. One that has stacks meant for it and matches
/// none gets a problem that says how it differs from the nearest.
pub fn assign(stacks: &[Stack], found: &mut Discovery, node: NodeSoftware) {
    for device in &mut found.devices {
        let meant = stacks.iter().filter(|stack| stack.devices.matches(device));
        let judged = meant.map(|stack| (&stack.name, stack.differences(device, node)));
        match judged.min_by_key(|(_, differences)| differences.len()) {
            Some((name, differences)) if differences.is_empty() => device.stack = name.clone(),
            Some((name, differences)) => found.problems.push(Problem::of_device(
                device,
                format!("is in no stack; the nearest is {name}, but {}", differences.join("; ")),
            )),
            None => {}
        }
    }
}
