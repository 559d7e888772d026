//! The command line of `polydra claim`. Its flags override the fields of a request in a file.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use polydra_api::Enforceable;
use polydra_api::placement::{Request, Wiring};
use polydra_kubernetes::ApiVersion;
use polydra_kubernetes::names::label;
use polydra_model::{Interconnect, Precision};
use serde_json::{Value, json};

use crate::{catalog, files, flags, json};

const CAPABILITIES: &str = "Capabilities, beyond the class's";
const LIMITS: &str = "Limits, such as for a checkpoint that is bound to its hardware";

#[derive(clap::Args)]
pub struct Args {
    /// The AcceleratorClass
    #[arg(value_name = "CLASS", required_unless_present = "file")]
    class: Option<String>,

    /// A request in YAML or JSON, which flags override; - is standard input
    #[arg(short, long, env = "POLYDRA_FILE")]
    file: Option<PathBuf>,

    /// How many devices each pod gets, if not as many as a limit that --into replaces [default: 1]
    #[arg(long, env = "POLYDRA_COUNT", value_name = "N")]
    count: Option<u32>,

    /// How several devices must be connected [default: island, or group where only that can work]
    #[arg(long, env = "POLYDRA_WIRING")]
    wiring: Option<Wiring>,

    /// Ask for more than eight by number, although that can stall the scheduler
    #[arg(long, env = "POLYDRA_EXACT_COUNT")]
    exact_count: bool,

    /// Print this file with the request added to its workloads; - is standard input
    #[arg(long, env = "POLYDRA_INTO", value_name = "FILE")]
    pub into: Option<PathBuf>,

    /// With --into, write a ResourceClaimTemplate, and do not have the controller place the job
    #[arg(long, env = "POLYDRA_TEMPLATE")]
    template: bool,

    /// With --into, the pods that get the devices: a workload's name, or a role such as worker
    #[arg(long, env = "POLYDRA_ROLE", value_name = "NAME", value_delimiter = ',')]
    #[arg(requires = "into")]
    pub role: Vec<String>,

    /// Print only the pod fragment
    #[arg(long, env = "POLYDRA_POD", conflicts_with = "into")]
    pub pod: bool,

    /// The container that gets the devices [default: the one that has a limit, or the only one]
    #[arg(long, env = "POLYDRA_CONTAINER", value_name = "NAME", value_parser = label)]
    pub container: Option<String>,

    /// The template's name; implies --template [default: one that changes with the request]
    #[arg(long, env = "POLYDRA_NAME", value_parser = label)]
    pub name: Option<String>,

    /// The namespace to write into the template and the workloads
    #[arg(short, long, env = "POLYDRA_NAMESPACE", value_parser = label)]
    pub namespace: Option<String>,

    /// The version of resource.k8s.io to write; implies --template [default: the cluster's, or v1]
    #[arg(long, env = "POLYDRA_API_VERSION", value_name = "VERSION")]
    #[arg(value_parser = flags::api_version())]
    pub api_version: Option<ApiVersion>,

    /// Write the claim although no node could meet it today
    #[arg(long, env = "POLYDRA_FORCE")]
    pub force: bool,

    #[command(flatten)]
    pub catalog: catalog::Flags,

    /// The least memory of each device, in GiB
    #[arg(long, env = "POLYDRA_MIN_MEMORY_GIB", value_name = "N", help_heading = CAPABILITIES)]
    min_memory_gib: Option<u32>,

    /// All of these number formats
    #[arg(long, env = "POLYDRA_PRECISION", value_delimiter = ',', help_heading = CAPABILITIES,
        value_parser = PossibleValuesParser::new(Precision::NAMES))]
    precision: Option<Vec<String>>,

    /// One of these links
    #[arg(long, env = "POLYDRA_INTERCONNECT", value_delimiter = ',', help_heading = CAPABILITIES,
        value_parser = PossibleValuesParser::new(Interconnect::NAMES))]
    interconnect: Option<Vec<String>>,

    /// Any link that is faster than PCIe
    #[arg(long, env = "POLYDRA_HIGH_SPEED_COLLECTIVE", help_heading = CAPABILITIES)]
    high_speed_collective: bool,

    /// An RDMA NIC close to each device
    #[arg(long, env = "POLYDRA_RDMA", help_heading = CAPABILITIES)]
    rdma: bool,

    /// Error-corrected memory
    #[arg(long, env = "POLYDRA_ECC", help_heading = CAPABILITIES)]
    ecc: bool,

    /// A device that several claims use at the same time; the class must allow that
    #[arg(long, env = "POLYDRA_REQUIRE_SHARED", help_heading = CAPABILITIES)]
    require_shared: bool,

    /// A share only if this is enforced on it; a device that is not shared will do too
    #[arg(long, env = "POLYDRA_ENFORCED", value_delimiter = ',', help_heading = CAPABILITIES,
        value_parser = PossibleValuesParser::new(Enforceable::NAMES))]
    enforced: Option<Vec<String>>,

    /// A partition of a larger device; the class must allow that
    #[arg(long, env = "POLYDRA_REQUIRE_PARTITION", help_heading = CAPABILITIES)]
    require_partition: bool,

    /// Only this implementation of the class, which may be a canary
    #[arg(long, env = "POLYDRA_IMPLEMENTATION", value_name = "NAME", help_heading = LIMITS)]
    implementation: Option<String>,

    /// Only devices with this vendor attribute
    #[arg(long, env = "POLYDRA_VENDOR", help_heading = LIMITS)]
    vendor: Option<String>,

    /// Only devices with this runtime attribute
    #[arg(long, env = "POLYDRA_RUNTIME", help_heading = LIMITS)]
    runtime: Option<String>,

    /// Only devices with this model attribute
    #[arg(long, env = "POLYDRA_MODEL", help_heading = LIMITS)]
    model: Option<String>,

    /// Only devices with this architecture attribute
    #[arg(long, env = "POLYDRA_ARCHITECTURE", help_heading = LIMITS)]
    architecture: Option<String>,

    /// Only devices on this software stack
    #[arg(long, env = "POLYDRA_STACK", help_heading = LIMITS)]
    stack: Option<String>,

    /// Only partitions of this profile, such as 1g.10gb
    #[arg(long, env = "POLYDRA_PARTITION", value_name = "PROFILE", help_heading = LIMITS)]
    partition: Option<String>,
}

impl Args {
    /// Whether the flags ask for a template, or say something that only a template has.
    pub fn wants_template(&self) -> bool {
        self.template || self.into.is_none() || self.name.is_some() || self.api_version.is_some()
    }

    /// The checked request that the file and the flags make together. `default_count` is called
    /// only if neither has a count.
    pub fn request(&self, default_count: impl FnOnce() -> Result<u32>) -> Result<Request> {
        let mut document =
            self.file.as_deref().map(files::document).transpose()?.unwrap_or_default();
        let count = match self.count {
            None if document.get("count").is_none() => Some(default_count()?),
            count => count,
        };
        let on = |flag: bool| json!(flag.then_some(true));
        let overrides: [(&[&str], Value); _] = [
            (&["acceleratorClass"], json!(self.class)),
            (&["count"], json!(count)),
            (&["wiring"], json!(self.wiring)),
            (&["exactCount"], on(self.exact_count)),
            (&["capabilities", "minMemoryGiB"], json!(self.min_memory_gib)),
            (&["capabilities", "precision"], json!(self.precision)),
            (&["capabilities", "interconnect"], json!(self.interconnect)),
            (&["capabilities", "highSpeedCollective"], on(self.high_speed_collective)),
            (&["capabilities", "rdma"], on(self.rdma)),
            (&["capabilities", "ecc"], on(self.ecc)),
            (&["capabilities", "requireShared"], on(self.require_shared)),
            (&["capabilities", "enforced"], json!(self.enforced)),
            (&["capabilities", "requirePartition"], on(self.require_partition)),
            (&["limits", "partition"], json!(self.partition)),
            (&["limits", "implementation"], json!(self.implementation)),
            (&["limits", "vendor"], json!(self.vendor)),
            (&["limits", "runtime"], json!(self.runtime)),
            (&["limits", "model"], json!(self.model)),
            (&["limits", "architecture"], json!(self.architecture)),
            (&["limits", "stack"], json!(self.stack)),
        ];
        let read = || {
            if let Some(field) = empty_field(&document) {
                bail!("{field} has no value; give it one, or leave it out");
            }
            for (path, value) in overrides.into_iter().filter(|(_, value)| !value.is_null()) {
                *json::field(&mut document, path)? = value;
            }
            files::typed(document)
        };
        match &self.file {
            Some(path) => read().with_context(|| path.display().to_string()),
            None => read(),
        }
        .and_then(|request: Request| Ok(request.validated()?))
    }
}

/// The path of a field that is null. An empty limit, as from a variable that was not set, must not
/// be read as no limit.
fn empty_field(value: &Value) -> Option<String> {
    value.as_object()?.iter().find_map(|(name, field)| match field {
        Value::Null => Some(name.clone()),
        _ => empty_field(field).map(|rest| format!("{name}.{rest}")),
    })
}
