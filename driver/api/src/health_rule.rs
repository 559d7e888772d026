//! An admin's own judgement of health signals.

use polydra_families::Families;
use polydra_model::{Device, Severity};
use serde::Deserialize;

use crate::matcher::{self, Matcher};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    devices: Option<matcher::Written>,
    ignore: Option<Vec<String>>,
    fatal: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthRule {
    pub devices: Matcher,
    ignore: Vec<String>,
    fatal: Vec<String>,
}

/// The code of a device that discovery has ceased to find.
pub const VANISHED: &str = "vanished";

impl HealthRule {
    /// The error goes on from the rule's path.
    pub fn new(written: Written, families: &Families) -> Result<Self, String> {
        let devices = Matcher::of_rule(written.devices, families)?;
        let (ignore, fatal) =
            (written.ignore.unwrap_or_default(), written.fatal.unwrap_or_default());
        if ignore.is_empty() && fatal.is_empty() {
            return Err(": expected codes under ignore or fatal".into());
        }
        let forms: Vec<_> = families
            .iter()
            .flat_map(|family| family.info().health_codes)
            .copied()
            .chain([VANISHED])
            .collect();
        if let Some(code) =
            ignore.iter().chain(&fatal).find(|code| !forms.iter().any(|form| has_form(code, form)))
        {
            return Err(format!(": unknown code {code:?}; expected one of {}", forms.join(", ")));
        }
        if let Some(code) = ignore.iter().find(|code| fatal.contains(code)) {
            return Err(format!(": {code} is under both ignore and fatal"));
        }
        Ok(Self { devices, ignore, fatal })
    }

    pub fn severity(&self, device: &Device, code: &str) -> Option<Severity> {
        let lists = [(&self.ignore, Severity::Harmless), (&self.fatal, Severity::Fatal)];
        let (_, severity) =
            lists.into_iter().find(|(codes, _)| codes.iter().any(|listed| listed == code))?;
        self.devices.matches(device).then_some(severity)
    }
}

fn has_form(code: &str, form: &str) -> bool {
    let rest_is = |wildcard, allowed: fn(char) -> bool| {
        let rest = form.strip_suffix(wildcard).and_then(|start| code.strip_prefix(start));
        rest.map(|rest| !rest.is_empty() && rest.chars().all(allowed))
    };
    let is_in_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    rest_is('N', |c| c.is_ascii_digit())
        .or_else(|| rest_is('*', is_in_word))
        .unwrap_or(code == form)
}
