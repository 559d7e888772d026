//! What a run is to achieve.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use polydra_families::{Families, Flags};
use polydra_model::VendorStack;

use super::args::{Args, Target};

pub struct Goal {
    pub to: Target,
    /// The only family to take over or hand back. `None` means all.
    pub family: Option<String>,
    pub force: bool,
    /// How often a kubelet reports, and so by how long a node's counts may lag.
    pub period: Duration,
    /// What is known of each vendor's own plugin, by family.
    pub stacks: BTreeMap<&'static str, &'static VendorStack>,
}

impl Goal {
    pub fn new(args: &Args) -> Result<Self> {
        let families = Families::new(&Flags::default());
        if let Some(name) = &args.family {
            let known: Vec<_> = families.iter().map(|family| family.name()).collect();
            let expected = known.join(", ");
            ensure!(known.contains(&name.as_str()), "--family {name}: expected one of {expected}");
        }
        let stacks =
            families.iter().filter_map(|family| Some((family.name(), family.vendor_stack()?)));
        Ok(Self {
            to: args.to,
            family: args.family.clone(),
            force: args.force,
            period: args.status_period,
            stacks: stacks.collect(),
        })
    }

    pub fn covers(&self, family: &str) -> bool {
        self.family.as_ref().is_none_or(|only| only == family)
    }

    /// `None` for a family whose vendor has no plugin that we know of.
    pub fn stack(&self, family: &str) -> Option<&'static VendorStack> {
        self.stacks.get(family).copied()
    }
}
