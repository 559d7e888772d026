//! The one trait at the hardware edge.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use crate::{
    Admission, ArrangeError, ClaimSetting, ClaimSettings, Device, Discovery, Edits, Event, Host,
    HostError, Notebook, Order, Partitioning, Reading, ReplicaPolicy, Replicated, Share, Sharing,
    VendorStack, pci,
};

pub type Labels = BTreeMap<String, String>;

/// Takes a family's events, on any thread. It does not block.
pub type Notify = Arc<dyn Fn(Event) + Send + Sync>;

/// What the node's config says of a whole device.
pub type PartitioningOf = Arc<dyn Fn(&Device) -> Option<Partitioning> + Send + Sync>;

/// What a discovery knows beyond the host's files. Outside a cluster, little or nothing.
#[derive(Clone, Default)]
pub struct Context {
    pub labels: Labels,
    pub node_ip: Option<String>,
    /// The names of the devices that claims hold.
    pub held: BTreeSet<String>,
    /// `None` if nobody waits for events.
    pub notify: Option<Notify>,
    pub partitioning: Option<PartitioningOf>,
    pub notebook: Option<Notebook>,
}

impl Context {
    pub fn partitioning_of(&self, whole: &Device) -> Option<Partitioning> {
        self.partitioning.as_ref().and_then(|of| of(whole))
    }
}

/// The devices of one vendor's kernel driver.
///
/// Any method that takes a host may block, and may run while another does. Callers bound the wait
/// and never run two discoveries of one family at once.
pub trait Family: Send + Sync {
    /// The word in labels and at the start of its devices' names.
    fn name(&self) -> &'static str;

    /// Changes what its devices need changed on the host, such as a kernel setting. Only the agent
    /// calls this, before each discovery, and reports an error as a problem. It does nothing on a
    /// host that has none of its devices, or that is as it should be.
    fn set_up_host(&self, _host: &Host) -> Result<(), HostError> {
        Ok(())
    }

    /// What the host has now, in a stable order. Called again and again. A fault costs one fact or
    /// one device, and is reported as a problem.
    fn discover(&self, host: &Host, context: &Context) -> Discovery;

    /// What a container needs for this one device. Device nodes are looked up afresh, because
    /// their numbers change with every driver load.
    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError>;

    /// What a container needs once, however many of these devices it has. Also looked up afresh.
    fn shared_edits(&self, _host: &Host, _devices: &[&Device]) -> Result<Edits, HostError> {
        Ok(Edits::default())
    }

    /// Why the vendor's runtime would reject this set of devices, and how to ask for one that it
    /// accepts. Answers from the last discovery, without blocking.
    fn refuse_set(&self, _devices: &[&Device]) -> Option<String> {
        None
    }

    /// Why this device cannot be shared.
    fn refuse_sharing(&self, _device: &Device) -> Option<String> {
        None
    }

    /// The sharing that the family's own settings ask for, where no rule of the config names it.
    fn own_sharing(&self, _device: &Device) -> Option<Sharing> {
        None
    }

    /// Adjusts listings and labels, once each device's sharing is known. Does not block.
    fn on_shared(&self, _found: &mut Discovery) {}

    /// The vendor's or frameworks' own variables that hold a container to its share.
    fn share_env(&self, _device: &Device, _share: &Share) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    fn replica_policy(&self) -> ReplicaPolicy {
        ReplicaPolicy::default()
    }

    /// What the node's labels say that the vendor's plugin replicates.
    fn labelled_replicas(&self, _labels: &Labels) -> Vec<Replicated> {
        Vec::new()
    }

    /// The family's own settings that replicate devices so, as a line of the node config.
    fn config_for_replicas(&self, _wanted: &[Replicated]) -> Option<String> {
        None
    }

    /// Whether its discovery acts on [`Context::partitioning_of`].
    fn can_partition(&self) -> bool {
        false
    }

    fn claim_settings(&self) -> &'static [ClaimSetting] {
        &[]
    }

    /// The variables that carry these valid settings to a container, or why this device cannot have
    /// them. `settings` may be empty. They win over [`Family::shared_edits`]. Does not block.
    fn settings_env(
        &self,
        _device: &Device,
        _settings: &ClaimSettings,
    ) -> Result<BTreeMap<String, String>, String> {
        Ok(BTreeMap::new())
    }

    /// Makes one physical device as ordered, from whatever a crash or a reboot left: the held parts
    /// on demand exist, each made for its present holder, and no other that we made does. Intent goes
    /// into the notebook first, and the note is removed once nothing is left to undo. Never called
    /// twice at once for a device, even by two agents. Called for every device with a note, again
    /// and again. Returns whether it changed anything.
    fn arrange(
        &self,
        _host: &Host,
        _order: &Order,
        _notebook: &Notebook,
    ) -> Result<bool, ArrangeError> {
        Ok(false)
    }

    /// What a device of the last discovery is doing. Wakes none that sleeps.
    fn telemetry(&self, _host: &Host, _device: &Device) -> Reading {
        Reading::default()
    }

    /// Whether a node serves it unless its config says otherwise.
    fn is_on_by_default(&self) -> bool {
        true
    }

    /// The string attributes that only its devices carry.
    fn own_attributes(&self) -> &'static [&'static str] {
        &[]
    }

    /// The codes of its signals. A final `N` stands for any number, and a final `*` for any word.
    fn health_codes(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether this function is its hardware, which no other family may then offer.
    fn owns_function(&self, _function: &pci::Function) -> bool {
        false
    }

    /// How the names of its nodes in `/dev` start, if sysfs does not lead from them to a function.
    fn node_prefixes(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether a node in `/dev` is its own though neither of those says so. `parent` is the node's
    /// device in sysfs, if it has one.
    fn owns_node(&self, _host: &Host, _name: &str, _parent: Option<&Path>) -> bool {
        false
    }

    /// Variables that keep a container with any family's device away from this family's others.
    fn guard_env(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Whether this node label is the vendor's own way to ask that its driver be left alone.
    fn is_pause_label(&self, _key: &str, _value: &str) -> bool {
        false
    }

    /// Closes whatever pins the kernel driver, cutting short a running discovery. Does not block.
    /// The next discovery starts over.
    fn let_go(&self) {}

    /// The software that serves these devices where we do not.
    fn vendor_stack(&self) -> Option<&'static VendorStack> {
        None
    }

    /// Whether the vendor's plugin gave a container this device by other means than its listed ID
    /// or its nodes, such as a variable or an annotation. `Some(false)` says that it did not, even
    /// if the container has its nodes. Does not block.
    fn is_given_in(&self, _admission: &Admission, _device: &Device) -> Option<bool> {
        None
    }

    /// Why we cannot carry on what the vendor's plugin has set up, and what to do about it. The
    /// evidence is the node's labels, and one container's admission or a resource with all its IDs.
    fn refuse_takeover(&self, _labels: &Labels, _admission: &Admission) -> Option<String> {
        None
    }
}

/// Whether a device's name says that it belongs to this family.
pub fn is_of_family(device: &str, family: &str) -> bool {
    device.strip_prefix(family).is_some_and(|rest| rest.starts_with('-'))
}
