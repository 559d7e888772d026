//! The flags that choose which part of the fleet a command shows.

use anyhow::{Result, ensure};
use kube::Client;
use polydra_kubernetes::names;

use super::device::Device;
use super::kinds::AcceleratorKinds;
use super::read::Query;
use crate::{cluster, flags};

#[derive(clap::Args)]
#[group(id = "scope")]
pub struct Scope {
    /// Only what this namespace holds [default: all that you may see]
    #[arg(short, long, env = "POLYDRA_NAMESPACE", value_name = "NAME")]
    #[arg(value_parser = names::label)]
    namespace: Option<String>,

    /// Every namespace, even if one is named
    #[arg(short = 'A', long, env = "POLYDRA_ALL_NAMESPACES")]
    all_namespaces: bool,

    /// Only the nodes that match this label selector
    #[arg(short = 'l', long, env = "POLYDRA_SELECTOR")]
    pub selector: Option<String>,

    /// Count this DRA driver's devices, or this extended resource, as accelerators too
    #[arg(long, env = "POLYDRA_ALSO", value_name = "NAME", value_delimiter = ',')]
    also: Vec<String>,

    #[command(flatten)]
    pub output: flags::Output,

    #[command(flatten)]
    pub cluster: cluster::Flags,
}

impl Scope {
    /// The one namespace whose holdings to show, or `None` for all.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    pub fn shows(&self, device: &Device) -> bool {
        let is_held_by = |name| device.holders.iter().any(|holder| holder.namespace == name);
        self.namespace().is_none_or(is_held_by)
    }

    pub fn kinds(&self) -> AcceleratorKinds {
        AcceleratorKinds::new(&self.also)
    }

    /// What to read for these flags, on one node or on all.
    pub fn query<'a>(&'a self, client: &'a Client, node: Option<&'a str>) -> Query<'a> {
        let home = self.namespace.as_deref().unwrap_or(client.default_namespace());
        Query { node, selector: self.selector.as_deref(), ..Query::new(home) }
    }
}

/// Parses `NAME` or `node/NAME`. The name is checked, since it becomes part of a field selector.
pub fn node_name(text: &str) -> Result<String> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    let is_allowed = |character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '.');
    ensure!(
        (1..=253).contains(&name.len()) && name.chars().all(is_allowed),
        "a node's name has lower-case letters, digits, hyphens and dots"
    );
    Ok(name.into())
}
