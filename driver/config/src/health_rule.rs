//! The rules under `health`, with which an admin overrides how serious a health code is.

use polydra_families::Families;
use polydra_model::{Device, NOT_CLEARED, Severity};
use serde::Deserialize;

use crate::field_error::FieldError;
use crate::matcher::{self, Matcher};

/// A rule as the admin wrote it.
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

/// The health code of a device that discovery no longer finds.
pub const VANISHED: &str = "vanished";

impl HealthRule {
    pub fn new(written: Written, families: &Families) -> Result<Self, FieldError> {
        let devices = Matcher::of_rule(written.devices, families)?;
        let (ignore, fatal) =
            (written.ignore.unwrap_or_default(), written.fatal.unwrap_or_default());
        if ignore.is_empty() && fatal.is_empty() {
            return Err(FieldError::here("expected codes under ignore or fatal"));
        }
        let forms: Vec<_> = families
            .iter()
            .flat_map(|family| family.info().health_codes)
            .copied()
            .chain([NOT_CLEARED, VANISHED])
            .collect();
        if let Some(code) =
            ignore.iter().chain(&fatal).find(|code| !forms.iter().any(|form| has_form(code, form)))
        {
            let forms = forms.join(", ");
            return Err(FieldError::here(format!(
                "unknown code {code:?}; expected one of {forms}"
            )));
        }
        if let Some(code) = ignore.iter().find(|code| fatal.contains(code)) {
            return Err(FieldError::here(format!("{code} is under both ignore and fatal")));
        }
        Ok(Self { devices, ignore, fatal })
    }

    /// What the rule makes of this code on this device, or `None` if it says nothing of them.
    pub fn severity(&self, device: &Device, code: &str) -> Option<Severity> {
        let lists = [(&self.ignore, Severity::Harmless), (&self.fatal, Severity::Fatal)];
        let (_, severity) =
            lists.into_iter().find(|(codes, _)| codes.iter().any(|listed| listed == code))?;
        self.devices.matches(device).then_some(severity)
    }
}

/// Whether `code` fits a form that a family declares. A final `N` in the form stands for a number,
/// and a final `*` for a lower-case word.
fn has_form(code: &str, form: &str) -> bool {
    let rest_is = |wildcard, allowed: fn(char) -> bool| {
        let rest = form.strip_suffix(wildcard).and_then(|start| code.strip_prefix(start));
        rest.map(|rest| !rest.is_empty() && rest.chars().all(allowed))
    };
    let is_in_word = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-');
    rest_is('N', |digit| digit.is_ascii_digit())
        .or_else(|| rest_is('*', is_in_word))
        .unwrap_or(code == form)
}
