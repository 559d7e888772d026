//! All that the agent asks of the families about one host.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use polydra_config::{ConfigFile, NodeConfig, NodeSoftware};
use polydra_families::{Families, Flags};
use polydra_model::{Context, Device, Discovery, Edits, Host, HostError, Labels};

use crate::valid;

const CUSTOM: &str = include_str!("../../../examples/custom-fpga.yaml");
/// The most devices that are prepared, since a partition's edits read all of its siblings.
const MOST_EDITED: usize = 16;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
}

pub struct Agent {
    host: Host,
    families: Families,
    config: Arc<NodeConfig>,
}

impl Agent {
    /// The config is the example of a custom device, followed by `fields`.
    pub fn new(root: &Path, fields: &str) -> Self {
        let families = Families::new(&Args::parse_from(["", "--tpu-metadata-address=none"]).flags);
        let file = ConfigFile::from_bytes(Path::new(""), [CUSTOM, fields].concat().as_bytes());
        let config = Arc::new(file.unwrap().for_node(&Labels::new()));
        families.configure(&config.settings);
        Self { host: Host::new(root), families, config }
    }

    /// What all families find, checked to be valid.
    pub fn discover(&self) -> Discovery {
        let (rules, host) = (self.config.clone(), self.host.reading_the_bus_once());
        let context = Context {
            partitioning: Some(Arc::new(move |whole| rules.partitioning(whole))),
            ..Context::default()
        };
        let mut all = Discovery::default();
        for family in self.families.iter() {
            let mut found = family.discover(&host, &context);
            self.config.apply(family.as_ref(), &mut found, NodeSoftware::default());
            all.devices.extend(found.devices);
            all.on_demand.extend(found.on_demand);
            all.problems.extend(found.problems);
            all.vendor_labels.extend(found.vendor_labels);
        }
        valid::discovery(&all);
        all
    }

    /// Reads and prepares a sample of the devices, and checks that the results are valid.
    pub fn prepare(&self, all: &[Device]) -> BTreeMap<String, Result<Edits, HostError>> {
        let sample = Vec::from_iter(all.iter().step_by(all.len().div_ceil(MOST_EDITED).max(1)));
        let mut prepared = BTreeMap::new();
        for family in self.families.iter() {
            let mut of_family = sample.clone();
            of_family.retain(|device| polydra_model::is_of_family(&device.name, family.name()));
            for device in &of_family {
                valid::reading(&family.telemetry(&self.host, device));
                prepared.insert(device.name.clone(), family.device_edits(&self.host, device));
            }
            if !of_family.is_empty() && family.refuse_set(&of_family).is_none() {
                family.shared_edits(&self.host, &of_family).iter().for_each(valid::edits);
            }
        }
        prepared.values().flatten().for_each(valid::edits);
        prepared
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.families.iter().for_each(|family| family.release_driver());
    }
}
