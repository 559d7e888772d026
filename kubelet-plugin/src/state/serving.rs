//! Which API serves each device, and whether Polydra serves its family at all.
//!
//! The migration reconciler decides these values, and the rest of the agent acts on them. A device
//! is offered only through the API that is stored for it, and only while that API is the node's
//! mode. A change of mode therefore withdraws every device, and each is offered again once the
//! reconciler has found it free and has stored the new API for it.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::node_status::{FamilyStatus, Mode};
use polydra_model::is_of_family;
use serde::{Deserialize, Serialize};

/// The reconciler's latest decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Serving {
    /// The part of the decision that survives a restart.
    pub stored: Stored,
    /// Whether this only repeats `serving.json`, because another instance leads or this one has
    /// not decided yet.
    pub is_provisional: bool,
    /// Whether the node has the migration taint, or is about to get it.
    pub migrating: bool,
    /// Whether the node is on DRA and has been asked to leave it. It then takes no more pods that
    /// ask for an extended resource, since a steady flow of them would delay the move for ever.
    pub is_leaving_dra: bool,
    /// The status of each family that the node has.
    pub families: Vec<FamilyStatus>,
    /// Messages for the AcceleratorNode's `problems`.
    pub problems: Vec<String>,
    /// The extended resources to run a device plugin for.
    pub endpoints: BTreeSet<String>,
    /// A counter that rises whenever every endpoint must register with the kubelet again.
    pub registration_round: u64,
    /// The device IDs that the kubelet has assigned to pods, by resource.
    pub assigned: BTreeMap<String, BTreeSet<String>>,
    /// The devices and replicas that a pod uses although the kubelet counts them as free.
    pub hidden: BTreeSet<String>,
    /// Why the device plugin could not record an `Allocate` response, if it could not.
    pub disk_problem: Option<String>,
}

impl Serving {
    /// Returns what can be known from `serving.json` alone.
    pub fn provisional(stored: Stored) -> Self {
        Self {
            migrating: stored.moving,
            stored,
            is_provisional: true,
            is_leaving_dra: false,
            families: Vec::new(),
            problems: Vec::new(),
            endpoints: BTreeSet::new(),
            registration_round: 0,
            assigned: BTreeMap::new(),
            hidden: BTreeSet::new(),
            disk_problem: None,
        }
    }

    /// Returns the API through which the node offers its free devices.
    pub fn mode(&self) -> Mode {
        self.stored.mode
    }

    /// Returns the API through which the device may have a holder.
    pub fn api_of(&self, device: &str) -> Mode {
        self.stored.device_apis.get(device).copied().unwrap_or(self.stored.mode)
    }

    /// Returns the family's role, or `None` until that is decided. A standby assumes that it will
    /// serve an undecided family, so that it can run its checks.
    pub fn role(&self, family: &str) -> Option<Role> {
        self.stored.role(family).or(self.is_provisional.then_some(Role::Serving))
    }

    /// Returns the [`Self::role`] of the device's family.
    pub fn role_of(&self, device: &str) -> Option<Role> {
        let family = self.stored.families.keys().find(|family| is_of_family(device, family));
        self.role(family.map_or("", String::as_str))
    }

    /// Returns whether it has been decided that the device's family is [ours](Stored::is_ours).
    pub fn is_ours(&self, device: &str) -> bool {
        let mut families = self.stored.families.keys();
        families.any(|family| is_of_family(device, family) && self.stored.is_ours(family))
    }

    /// Returns whether the device belongs in the node's ResourceSlices.
    pub fn is_published(&self, device: &str) -> bool {
        self.role_of(device) == Some(Role::Serving)
            && self.mode() == Mode::Dra
            && self.api_of(device) == Mode::Dra
    }

    /// Returns whether a claim can be allocated on this node, or may have been.
    pub fn needs_dra(&self) -> bool {
        self.mode() == Mode::Dra || self.stored.device_apis.values().any(|api| *api == Mode::Dra)
    }
}

/// The content of `serving.json`, which is written before the agent acts on it. Later releases must
/// be able to read all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    version: u64,
    /// The API through which the node offers its free devices.
    pub mode: Mode,
    /// Whether the node must stay tainted until the counts in its status are right.
    pub moving: bool,
    /// What has been decided for each family, by its name.
    pub families: BTreeMap<String, FamilyRecord>,
    /// The API through which each device may have a holder.
    #[serde(rename = "sides")]
    pub device_apis: BTreeMap<String, Mode>,
    /// The resources that the kubelet has from us. Each stays until the Node's status shows none of
    /// its IDs.
    pub listed: BTreeSet<String>,
    /// The resources that have ever been in `listed`. Their keys in the Node's status are no
    /// evidence of a vendor's plugin.
    pub ever_listed: BTreeSet<String>,
}

impl Stored {
    /// The version of the format that this release writes.
    pub const VERSION: u64 = 1;

    /// Returns the state of a node that has decided only its mode.
    pub fn new(mode: Mode) -> Self {
        Self {
            version: Self::VERSION,
            mode,
            moving: false,
            families: BTreeMap::new(),
            device_apis: BTreeMap::new(),
            listed: BTreeSet::new(),
            ever_listed: BTreeSet::new(),
        }
    }

    /// Returns the family's role, or `None` until that is decided.
    pub fn role(&self, family: &str) -> Option<Role> {
        self.families.get(family).map(|record| record.role)
    }

    /// Returns whether Polydra serves the family, or has yet to finish handing it back.
    pub fn is_ours(&self, family: &str) -> bool {
        matches!(self.role(family), Some(Role::Serving | Role::Releasing))
    }

    /// Returns the API that the family's devices should move to. A family that goes back to its
    /// vendor moves to the device plugin API, which the vendor's plugin uses.
    pub fn target_api(&self, family: &str) -> Mode {
        if self.role(family) == Some(Role::Serving) { self.mode } else { Mode::DevicePlugin }
    }
}

/// What the node remembers of one family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FamilyRecord {
    /// Who serves the family.
    pub role: Role,
    /// Whether the vendor's device plugin or DRA driver has ever been seen on this node.
    #[serde(rename = "rivalSeen")]
    pub vendor_seen: bool,
    /// Whether the vendor's DRA driver has ever been seen on this node. Only then can that
    /// driver's claims be allocated here.
    #[serde(rename = "draRivalSeen")]
    pub vendor_dra_driver_seen: bool,
}

/// Who serves a family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Polydra offers the family's devices.
    Serving,
    /// Polydra is handing the family back to its vendor. It offers nothing, and still prepares the
    /// claims that are allocated already.
    Releasing,
    /// The family is left to its vendor.
    #[default]
    Off,
}
