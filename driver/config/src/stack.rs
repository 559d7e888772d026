//! The entries under `stacks`: the combinations of software that an admin has validated.

use glob::Pattern;
use polydra_families::Families;
use polydra_model::{Device, Discovery, Problem};
use serde::{Deserialize, Deserializer};

use crate::field_error::FieldError;
use crate::matcher::{self, Matcher};

/// The components of a stack that belong to the node rather than to a device. An empty string means
/// that one is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeSoftware<'a> {
    /// The Node's `osImage`.
    pub os: &'a str,
    /// The Node's `kernelVersion`.
    pub kernel: &'a str,
    /// The Node's `containerRuntimeVersion`.
    pub container_runtime: &'a str,
}

const COMPONENTS: [&str; 5] = ["os", "kernel", "driver", "firmware", "containerRuntime"];

/// A stack as the admin wrote it.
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

/// Reads a key with no value as an empty string, which is then refused. It is a mistake, and must
/// not come to mean "any".
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}

/// One validated combination of software, and the devices that it is meant for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    name: String,
    pub devices: Matcher,
    /// What each of [`COMPONENTS`] must be, in that order. `None` allows anything.
    pins: Vec<Option<Pin>>,
}

impl Stack {
    pub fn new(written: Written, families: &Families) -> Result<Self, FieldError> {
        let Written { name, devices, os, kernel, driver, firmware, container_runtime } = written;
        let is_plain =
            name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        if !is_plain || !(1..=63).contains(&name.len()) {
            let message =
                format!("expected 1 to 63 letters, digits, '-', '_' or '.', found {name:?}");
            return Err(FieldError::at("name", message));
        }
        let devices = Matcher::of_rule(devices, families)?;
        if devices.asks_for("stack") {
            return Err(FieldError::at("devices.stack", "a stack cannot depend on a stack"));
        }
        let texts = [os, kernel, driver, firmware, container_runtime];
        if texts.iter().all(Option::is_none) {
            let message = format!("expected at least one of {}", COMPONENTS.join(", "));
            return Err(FieldError::here(message));
        }
        let pins = COMPONENTS.iter().zip(texts).map(|(component, text)| {
            text.map(Pin::new).transpose().map_err(|error| error.within(component))
        });
        Ok(Self { name, devices, pins: pins.collect::<Result<_, _>>()? })
    }

    /// A phrase for each pinned component that is unknown, or is not as the stack has it.
    fn differences(&self, device: &Device, node: NodeSoftware) -> Vec<String> {
        let found = [
            node.os,
            node.kernel,
            &device.driver_version,
            &device.firmware,
            node.container_runtime,
        ];
        let differs = |((component, found), pin): ((&str, &str), &Option<Pin>)| {
            let Pin { text, pattern } = pin.as_ref()?;
            match found {
                "" => Some(format!("{component} is unknown, not {text:?}")),
                _ if pattern.matches(found) => None,
                _ => Some(format!("{component} is {found:?}, not {text:?}")),
            }
        };
        COMPONENTS.into_iter().zip(found).zip(&self.pins).filter_map(differs).collect()
    }
}

/// The versions that a stack allows of one component.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Pin {
    text: String,
    pattern: Pattern,
}

impl Pin {
    /// Only `*` is special in `text`, because firmware versions have brackets.
    fn new(text: String) -> Result<Self, FieldError> {
        if text.is_empty() || text.contains("**") {
            let message = format!("expected text in which a single * is any text, found {text:?}");
            return Err(FieldError::here(message));
        }
        let parts: Vec<_> = text.split('*').map(Pattern::escape).collect();
        let pattern = Pattern::new(&parts.join("*"));
        Ok(Self { text, pattern: pattern.map_err(|error| FieldError::here(error.to_string()))? })
    }
}

/// Gives each device the first stack that it matches. If some stacks are meant for a device and it
/// matches none, it gets a problem that says how it differs from the nearest.
pub fn assign(stacks: &[Stack], found: &mut Discovery, node: NodeSoftware) {
    for device in &mut found.devices {
        let candidates = stacks.iter().filter(|stack| stack.devices.matches(device));
        let compared = candidates.map(|stack| (&stack.name, stack.differences(device, node)));
        match compared.min_by_key(|(_, differences)| differences.len()) {
            Some((name, differences)) if differences.is_empty() => device.stack = name.clone(),
            Some((name, differences)) => found.problems.push(Problem::of_device(
                device,
                format!("is in no stack; the nearest is {name}, but {}", differences.join("; ")),
            )),
            None => {}
        }
    }
}
