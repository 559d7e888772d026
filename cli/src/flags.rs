//! kubectl's flags, for the commands that read a cluster.

use anyhow::Result;
use kube::Client;
use serde::Serialize;

use crate::catalog::label;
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
    /// Prints `data` as JSON or YAML, or else the text, whose argument says whether it is wide.
    pub fn print(&self, data: &impl Serialize, text: impl FnOnce(bool) -> String) -> Result<()> {
        files::print(&match self.output {
            Format::Table => text(false),
            Format::Wide => text(true),
            Format::Json => terminal::safe_json(&serde_json::to_string_pretty(data)?) + "\n",
            Format::Yaml => serde_saphyr::to_string(data)?,
        })
    }
}
