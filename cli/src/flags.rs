//! Flags, and types of flag values, that several commands have. They follow kubectl's.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use kube::Client;
use polydra_kubernetes::ApiVersion;
use polydra_kubernetes::names::label;
use serde::Serialize;

use crate::{files, terminal};

#[derive(clap::Args)]
#[group(id = "namespace-flag")]
pub struct Namespace {
    /// The namespace [default: the context's]
    #[arg(short, long, env = "POLYDRA_NAMESPACE", value_name = "NAME", value_parser = label)]
    namespace: Option<String>,
}

impl Namespace {
    pub fn or_default<'a>(&'a self, client: &'a Client) -> &'a str {
        self.namespace.as_deref().unwrap_or(client.default_namespace())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
#[group(id = "output-flag")]
pub struct Output {
    /// The output format
    #[arg(short, long, env = "POLYDRA_OUTPUT", value_name = "FORMAT", default_value = "table")]
    pub output: Format,
}

impl Output {
    /// Prints `data` as JSON or YAML, or else prints what `text` returns. Its argument says whether
    /// the table is to be wide.
    pub fn print(&self, data: &impl Serialize, text: impl FnOnce(bool) -> String) -> Result<()> {
        files::print(&match self.output {
            Format::Table => text(false),
            Format::Wide => text(true),
            Format::Json => terminal::safe_json(&serde_json::to_string_pretty(data)?) + "\n",
            Format::Yaml => serde_saphyr::to_string(data)?,
        })
    }
}

/// The output formats of a command that also reports its progress.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum TableOrJson {
    Table,
    Json,
}

/// Parses a version of `resource.k8s.io`.
pub fn api_version() -> impl TypedValueParser<Value = ApiVersion> {
    let choice = |version: ApiVersion| {
        PossibleValue::new(version.name()).help(match version {
            ApiVersion::V1 => "Kubernetes 1.34 and later",
            ApiVersion::V1beta2 => "Kubernetes 1.33",
            ApiVersion::V1beta1 => "Kubernetes 1.32",
        })
    };
    PossibleValuesParser::new(ApiVersion::NEWEST_FIRST.map(choice)).try_map(|name| {
        let mut versions = ApiVersion::NEWEST_FIRST.into_iter();
        versions.find(|version| version.name() == name).ok_or("unknown version")
    })
}

/// Checks a `--reason`, which is stored in an annotation.
pub fn reason(text: &str) -> Result<String> {
    const MAX_CHARACTERS: usize = 200;
    ensure!(text.chars().count() <= MAX_CHARACTERS, "expected at most {MAX_CHARACTERS} characters");
    Ok(text.into())
}

/// Parses a duration as kubectl does, such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration above zero, such as 90s, 10m or 1h30m";
    let (mut total, mut rest) = (Duration::ZERO, text);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).ok_or(EXPECTED)?);
        let (unit, tail) = tail.split_at(tail.find(char::is_numeric).unwrap_or(tail.len()));
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
        let (_, millis) = units.into_iter().find(|(name, _)| *name == unit).ok_or(EXPECTED)?;
        let number: u32 = number.parse().map_err(|_| EXPECTED)?;
        total = total.saturating_add(Duration::from_millis(millis) * number);
        rest = tail;
    }
    if total.is_zero() { Err(EXPECTED) } else { Ok(total) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_for_kubectl() {
        assert_eq!(duration("1h30m5s"), Ok(Duration::from_secs(5405)));
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        for text in ["", "10", "s", "0s", "-1s", "1d", "1m30", "99999999999h", "1é"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
