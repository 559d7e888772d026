//! The trait at the hardware edge. Everything that the rest of Polydra knows about a vendor's
//! devices comes through [`Family`], or through one of the optional traits that it returns.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::channels::Channels;
use crate::clearing::Clearing;
use crate::device::Device;
use crate::discovery::Discovery;
use crate::edits::Edits;
use crate::error::{HostError, Unsupported};
use crate::health::Event;
use crate::host::Host;
use crate::labels::Labels;
use crate::partitioning::{Journal, PartitionPolicy, Partitioning};
use crate::pci;
use crate::resetting::Resetting;
use crate::sharing::Sharing;
use crate::telemetry::Reading;
use crate::tuning::Tuning;
use crate::vendor::{VendorPlugin, VendorStack};
use crate::vfio::Detaching;

/// The devices of one vendor's kernel driver.
///
/// A family must implement [`name`](Self::name), [`discover`](Self::discover) and
/// [`device_edits`](Self::device_edits). The defaults of the other methods suit a plain device.
///
/// A method that takes a [`Host`] may block, and may run while another method does. Callers bound
/// the wait, and never run two discoveries of one family at once. A method that takes no `Host`
/// must not block: it answers from what the last discovery saw. These rules also hold for the
/// optional traits.
pub trait Family: Send + Sync {
    /// The family's name in node labels and in the node config, and the start of its devices'
    /// names. It is a DNS label, and cannot change after a release.
    fn name(&self) -> &'static str;

    /// The facts about the family that hold on every host.
    fn info(&self) -> FamilyInfo {
        FamilyInfo::default()
    }

    /// Changes what the devices need changed on the host, such as a kernel setting.
    ///
    /// Only the agent calls this, before each discovery, and it reports an error as a problem. It
    /// must do nothing on a host that has none of the devices, or that is already set up.
    fn set_up_host(&self, _host: &Host) -> Result<(), HostError> {
        Ok(())
    }

    /// Lists the devices that the host has now, in a stable order. It is called repeatedly.
    ///
    /// A file that cannot be read may cost one fact or one device, and is reported as a problem.
    fn discover(&self, host: &Host, context: &Context) -> Discovery;

    /// What a container needs in order to use this one device.
    ///
    /// Look device nodes up on each call, because their numbers change with every driver load.
    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError>;

    /// What a container needs once, however many of these devices it has, such as a control node
    /// or the driver's libraries. Look these up on each call too.
    fn shared_edits(&self, _host: &Host, _devices: &[&Device]) -> Result<Edits, HostError> {
        Ok(Edits::default())
    }

    /// Says why the vendor's runtime would reject this set of devices, and how to ask for a set
    /// that it accepts. Returns `None` for a set that works.
    fn refuse_set(&self, _devices: &[&Device]) -> Option<Unsupported> {
        None
    }

    /// Measures a device of the last discovery. It must not wake a device that sleeps.
    fn telemetry(&self, _host: &Host, _device: &Device) -> Reading {
        Reading::default()
    }

    /// Closes whatever keeps the kernel driver loaded, so that the driver can be replaced.
    ///
    /// This cuts a running discovery short. The next discovery starts over.
    fn release_driver(&self) {}

    /// `None` if the devices share no memory with those of other nodes.
    fn channels(&self) -> Option<&dyn Channels> {
        None
    }

    /// `None` if the driver clears a device by itself, or offers no way to.
    fn clearing(&self) -> Option<&dyn Clearing> {
        None
    }

    /// `None` if no daemon of the vendor's keeps an idle device open.
    fn detaching(&self) -> Option<&dyn Detaching> {
        None
    }

    /// `None` if the family has no hardware that a declared device could also match.
    fn ownership(&self) -> Option<&dyn Ownership> {
        None
    }

    /// `None` if the family cannot split a device. It may still publish partitions that it finds.
    fn partitioning(&self) -> Option<&dyn Partitioning> {
        None
    }

    /// `None` if the family cannot reset a device.
    fn resetting(&self) -> Option<&dyn Resetting> {
        None
    }

    /// `None` if the node config may share any of the devices, and a share needs no variables.
    fn sharing(&self) -> Option<&dyn Sharing> {
        None
    }

    /// `None` if a claim can give the devices no settings.
    fn tuning(&self) -> Option<&dyn Tuning> {
        None
    }

    /// `None` if the vendor has no device plugin or DRA driver for the devices.
    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        None
    }
}

impl dyn Family + '_ {
    /// How to recognize the vendor's Kubernetes software, or `None` if it has none.
    pub fn vendor_stack(&self) -> Option<&'static VendorStack> {
        self.vendor_plugin().map(|plugin| plugin.stack())
    }
}

/// The facts about a family that hold on every host.
#[derive(Clone, Copy, Debug)]
pub struct FamilyInfo {
    /// Whether a node serves the family when its config does not say. The default is true.
    pub is_on_by_default: bool,
    /// The names of the string attributes that only this family's devices carry.
    pub attributes: &'static [&'static str],
    /// The codes of its health signals, against which the node config's rules are checked. A final
    /// `N` stands for any number, and a final `*` for any word.
    pub health_codes: &'static [&'static str],
    /// Variables, as name and value, that every container with a device of any family gets. They
    /// stop the vendor's container runtime from adding this family's other devices.
    pub guard_env: &'static [(&'static str, &'static str)],
}

impl Default for FamilyInfo {
    fn default() -> Self {
        Self { is_on_by_default: true, attributes: &[], health_codes: &[], guard_env: &[] }
    }
}

/// Says which hardware is a family's.
///
/// An admin can declare further devices in the node config. A declaration that matches a family's
/// hardware is refused, because two claims could otherwise hold it under two names.
pub trait Ownership {
    /// Whether this PCI function is the family's hardware, whichever driver it is bound to.
    fn owns_function(&self, _function: &pci::Function) -> bool {
        false
    }

    /// What the PCI IDs alone say of one of the family's functions, which an admin has bound to
    /// VFIO. With `None`, such a function is not offered.
    fn identify(&self, _function: &pci::Function) -> Option<Device> {
        None
    }

    /// Whether `/dev/NAME` is the family's although sysfs does not lead from it to one of the
    /// family's PCI functions. `parent` is the node's device in sysfs, if it has one.
    fn owns_node(&self, _host: &Host, _name: &str, _parent: Option<&Path>) -> bool {
        false
    }
}

/// Receives a family's events. It may be called on any thread, and does not block.
pub type Notify = Arc<dyn Fn(Event) + Send + Sync>;

/// Looks up how the node config splits a whole device. It returns `None` if no rule matches.
pub type PartitioningOf = Arc<dyn Fn(&Device) -> Option<PartitionPolicy> + Send + Sync>;

/// Answers one question about a device.
pub type DeviceTest = Arc<dyn Fn(&Device) -> bool + Send + Sync>;

/// What a discovery knows beyond the host's files. Outside a cluster, most of it is empty.
#[derive(Clone, Default)]
pub struct Context {
    /// The labels of the Node.
    pub labels: Labels,
    /// The Node's internal IP address, if it is known.
    pub node_ip: Option<String>,
    /// The names of the devices that claims hold.
    pub held: BTreeSet<String>,
    /// The addresses of the devices that are [lent](crate::vfio) to virtual machines or to a
    /// reset, or are about to be. The family must close them and leave them closed. What it says of
    /// them is ignored.
    pub lent: BTreeSet<pci::Address>,
    /// Whether the vendor's software may be giving out the family's devices, because Polydra has
    /// handed the family back or has not yet decided to serve it.
    pub is_left_to_vendor: bool,
    /// Where to send events between discoveries. `None` if nobody waits for them.
    pub notify: Option<Notify>,
    /// The node config's partition rules. `None` if there is no config to follow.
    pub partitioning: Option<PartitioningOf>,
    /// Whether any of those rules matches a whole device, even one that leaves it whole.
    pub matches_partition_rule: Option<DeviceTest>,
    /// The record of the changes that the agent has made to hardware, if the caller has it.
    pub journal: Option<Journal>,
    /// Whether the agent is to limit the memory of shares. A family may then change the host, and
    /// change it back, to find out whether it can.
    pub limits_memory: bool,
    /// Whether the node gives every container its RDMA NICs, or its config says to give none.
    /// Otherwise a takeover could take away the NICs that the vendor's software has been giving.
    pub has_settled_rdma: bool,
}

impl Context {
    /// Whether the node config says how to split this whole device, or says to leave it whole.
    pub fn has_partition_rule(&self, whole: &Device) -> bool {
        self.matches_partition_rule.as_ref().is_some_and(|matches| matches(whole))
    }

    /// How the node config splits this whole device, or `None` if it leaves the device whole.
    pub fn partitioning_of(&self, whole: &Device) -> Option<PartitionPolicy> {
        self.partitioning.as_ref().and_then(|policy_of| policy_of(whole))
    }
}
