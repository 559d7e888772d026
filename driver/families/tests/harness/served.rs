//! One family in this process, for what the agent asks of it and `polydra discover` does not print.
//!
//! The family `nvidia` cannot discover here, because its child process would be a copy of the test
//! runner.

use std::sync::Arc;

use clap::Parser;
use polydra_families::{Families, Flags};
use polydra_model::{Admission, Context, Device, Discovery, Family, Host, Labels};
use polydra_sim::Tree;
use serde_json::Value;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    flags: Flags,
}

pub fn families() -> Families {
    Families::new(&Command::parse_from(["polydra", "--tpu-metadata-address=none"]).flags)
}

pub struct Served {
    pub family: Arc<dyn Family>,
    pub host: Host,
    pub found: Discovery,
}

impl Served {
    pub fn on(tree: &Tree, family: &str) -> Self {
        Self::with(tree, family, serde_json::json!({}), Labels::new())
    }

    pub fn with(tree: &Tree, family: &str, settings: Value, labels: Labels) -> Self {
        let (families, host) = (families(), Host::new(tree.root()));
        families.configure(&serde_json::from_value(settings).unwrap());
        let family = families.named(family).unwrap().clone();
        let found = family.discover(&host, &Context { labels, ..Context::default() });
        Self { family, host, found }
    }

    /// Each device's listing, as `RESOURCE=ID`.
    pub fn listings(&self) -> Vec<String> {
        let listings = self.found.devices.iter().map(|device| device.listing.as_ref().unwrap());
        listings.map(|listing| format!("{}={}", listing.resource, listing.id)).collect()
    }

    pub fn devices(&self, places: impl IntoIterator<Item = usize>) -> Vec<&Device> {
        places.into_iter().map(|place| &self.found.devices[place]).collect()
    }

    pub fn settings_env(&self, device: &Device, settings: &Labels) -> Result<Labels, String> {
        self.family
            .tuning()
            .unwrap()
            .settings_env(device, settings)
            .map_err(|refusal| refusal.to_string())
    }

    pub fn refuse_set(&self, devices: &[&Device]) -> Option<String> {
        self.family.refuse_set(devices).map(|refusal| refusal.to_string())
    }

    pub fn refuse_takeover(&self, admission: &Admission) -> Option<String> {
        let plugin = self.family.vendor_plugin().unwrap();
        plugin.refuse_takeover(&Labels::new(), admission).map(|refusal| refusal.to_string())
    }

    /// A letter for each device: `y` if it was given, `n` if not, and `-` if its nodes decide.
    pub fn given(&self, admission: &Admission) -> String {
        let letter =
            |device| match self.family.vendor_plugin().unwrap().is_given_in(admission, device) {
                Some(true) => 'y',
                Some(false) => 'n',
                None => '-',
            };
        self.found.devices.iter().map(letter).collect()
    }
}

/// Parses `KEY=VALUE` pairs that have white space between them.
pub fn pairs(text: &str) -> Labels {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn admission(resource: &str, ids: &[&str], env: &str) -> Admission {
    let ids = ids.iter().map(ToString::to_string).collect();
    Admission { resource: resource.into(), ids, env: pairs(env), ..Admission::default() }
}
