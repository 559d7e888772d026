//! What a family tells the chart and the commands about its vendor's names and rules.
//!
//! A [`Catalog`] is constant data that needs no hardware. The family's other half, the trait
//! [`Family`](polydra_model::Family), is what the agent runs on a node.

mod consumers;
mod conversion;
mod job;
mod probe;
mod selector;

pub use consumers::{DraClass, PeerRule};
pub use conversion::{AnySetRule, Condition, Conversion, ResourceRule, Set, SetRule};
pub use job::{ChannelRule, JobRule};
pub use probe::{AllocationError, Outcome, Report, RuntimeProbe, Step, Target};
pub use selector::{ATTRIBUTES, Selector};

/// The DeviceClass of every device. Unlike the classes of vendors and kinds, it has partitions and
/// shared devices too.
pub const ANY_CLASS: &str = "accelerator.polydra.dev";

/// One family's names and rules. Start from [`Catalog::new`], and set the fields that apply.
///
/// After a change, run `cargo run --example generate`, which writes the chart's
/// lists from the catalogs.
pub struct Catalog {
    /// The family's [name](polydra_model::Family::name).
    pub family: &'static str,
    /// The values of its devices' `vendor`. Each gets the DeviceClass `VENDOR.polydra.dev`, which
    /// has its whole, unshared devices.
    pub vendors: &'static [&'static str],
    /// The values of its devices' `runtime`. An AcceleratorClass may get a DeviceClass for each.
    pub runtimes: &'static [&'static str],
    /// The names that its devices use in [`Interconnect::Link`](polydra_model::Interconnect::Link).
    pub links: &'static [&'static str],
    /// The extended resources for which the chart ships a DeviceClass, so that a pod can still ask
    /// for them while the node serves DRA.
    pub class_resources: &'static [&'static str],
    /// Regular expressions for the resources of its devices that `class_resources` does not list.
    /// The chart's quota policy takes both for accelerators, and no other name of the vendor's.
    pub other_resources: &'static [&'static str],
    /// A regular expression for the start of its vendor's resource names. The chart's admission
    /// policy lets the agent write these in a Node's status. Names under `polydra.dev/` need none.
    pub resource_pattern: Option<&'static str>,
    /// A regular expression for the start of the keys in its
    /// [`vendor_labels`](polydra_model::Discovery::vendor_labels). The chart's admission policy
    /// refuses the agent any vendor's label that no family lists here.
    pub label_pattern: Option<&'static str>,
    /// How the commands read manifests and nodes that use the vendor's own plugin.
    pub conversion: Conversion,
    /// What its runtime needs of a job on several hosts. With `None`, any hosts will do.
    pub job: Option<JobRule>,
    /// Which channels the controller gives its jobs. A family that has this also implements
    /// [`Channels`](polydra_model::channels::Channels).
    pub channels: Option<ChannelRule>,
    /// How `polydra verify` tries the vendor's runtime. With `None` it skips that check.
    pub probe: Option<&'static RuntimeProbe>,
    /// The file names of the vendor's daemons that keep idle devices open and run nobody's work on
    /// them. `polydra verify` does not take these for users of a device.
    pub monitors: &'static [&'static str],
}

impl Catalog {
    /// The catalog of a family that has nothing to tell but its name.
    pub const fn new(family: &'static str) -> Self {
        Self {
            family,
            vendors: &[],
            runtimes: &[],
            links: &[],
            class_resources: &[],
            other_resources: &[],
            resource_pattern: None,
            label_pattern: None,
            conversion: Conversion::NONE,
            job: None,
            channels: None,
            probe: None,
            monitors: &[],
        }
    }
}
