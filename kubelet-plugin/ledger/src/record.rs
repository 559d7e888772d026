//! What the ledger stores for one holder. Later releases must read this format whole.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::DeviceConfig;
use polydra_api::node_status::Holder;
use polydra_model::channels::{Channel, Daemon};
use polydra_model::{ClaimSettings, Share, replica_name};
use serde::{Deserialize, Serialize};

use crate::holder::{HolderId, HolderKind, digest};

/// The newest format that this release reads, and the one that it writes.
pub const VERSION: u64 = 1;

/// Everything that one holder has on this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The version of the format.
    pub version: u64,
    /// The stored form of the [holder](Self::holder), and the name of the record's file.
    pub uid: String,
    /// The namespace of the claim or pod. It is empty whenever [`name`](Self::name) is.
    pub namespace: String,
    /// The name of the claim or pod. It is empty for an `Allocate` response, and for a claim whose
    /// record was rebuilt from its CDI spec alone.
    pub name: String,
    /// What the claim's pod calls the claim, if the claim was made from a template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_claim_name: Option<String>,
    /// The devices that the holder is given now.
    pub grants: Vec<Grant>,
    /// Devices that nobody else may have, though no grant names them.
    ///
    /// For a claim, these are its [former devices](Self::former_devices). For a pod, they are the
    /// whole devices that it was seen to have; only its replicas are grants.
    #[serde(rename = "alsoHeld", default, skip_serializing_if = "Vec::is_empty")]
    pub held_without_grant: Vec<String>,
    /// The shares that a claim had of its former devices. A device that it had whole is absent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub former_shares: BTreeMap<String, Vec<Share>>,
    /// The grants say only which devices are held, and not with which requests and configs, so no
    /// CDI spec can be written from them.
    ///
    /// That is true of a [rebuilt claim](Self::is_rebuilt_claim), and of a pod that has replicas.
    #[serde(rename = "rebuilt", default, skip_serializing_if = "std::ops::Not::not")]
    pub requests_unknown: bool,
    /// The claim was first prepared with the device metadata file. A claim never gains the file
    /// later, because a container that started without that mount may be unable to restart with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub with_metadata: bool,
    /// The UIDs of the pods that the claim was seen to be reserved for, with these grants. `None`
    /// until the claim has been read from the API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<Vec<String>>,
    /// What the claim was first granted, if it has been allocated anew since. The kubelet keeps the
    /// CDI names of these grants until it unprepares the claim. In a rebuilt record they come from
    /// the kubelet's checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_grants: Vec<Grant>,
    /// The agent holds these partitions for a claim that the kubelet has not asked for yet, and may
    /// never ask for. The record has no CDI spec, and no container has had its devices.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_kubelet: bool,
    /// The DeviceClass through which a claim has each of its devices, by the device's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_classes: BTreeMap<String, String>,
}

/// One device, or one share of a device, that a holder is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The device's name, without a replica's suffix.
    pub device: String,
    /// The claim's request that the device answers. It is empty if there is none or it is unknown.
    pub request: String,
    /// The alternative of a `firstAvailable` request that the scheduler chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subrequest: Option<String>,
    /// The grant lets a container look at the device, and keeps nobody else from it.
    pub admin_access: bool,
    /// The opaque configs of the class and the claim, combined.
    pub config: DeviceConfig,
    /// The part of the device that is given. `None` means all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    /// The ID that tells this share from others of the same device in the claim's allocation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_id: Option<String>,
    /// Those settings of the config that change the physical device, and so reach all its holders.
    #[serde(default, skip_serializing_if = "ClaimSettings::is_empty")]
    pub device_wide: ClaimSettings,
    /// The PCI addresses of the RDMA NICs that come with the device. Others may have them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<String>,
    /// The job's channel in the device's fabric. Only holders of the same job may have it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<GrantedChannel>,
}

/// A channel, and who runs the daemon that it needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantedChannel {
    /// The channel, as the claim has it.
    #[serde(flatten)]
    pub channel: Channel,
    /// Who ran the node's daemon, or was to run it, when the claim was first prepared.
    pub daemon: Daemon,
}

/// One result of a claim's allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllocatedDevice {
    /// The request's name, without a subrequest's.
    pub request: String,
    /// The device's name in its ResourceSlice.
    pub device: String,
}

/// Which devices answer which requests of a claim.
pub type Allocation = BTreeSet<AllocatedDevice>;

impl Grant {
    /// The device's name in the claim's allocation, where each replica is a device.
    pub fn allocated_name(&self) -> String {
        self.replica()
            .map_or_else(|| self.device.clone(), |index| replica_name(&self.device, index))
    }

    /// The replica's index, or `None` if the grant is not of a replica.
    pub fn replica(&self) -> Option<u32> {
        self.share.as_ref()?.replica
    }

    /// How many equal shares the device has, if the grant's limit on compute needs setting up.
    pub fn compute_shares(&self) -> Option<u64> {
        let share = self.share.as_ref()?;
        share.limits.compute.needs_set_up().then_some(share.total)
    }

    /// Whether the grant needs a change to the physical device, which reaches all its holders.
    pub fn changes_the_device(&self) -> bool {
        !self.device_wide.is_empty() || self.compute_shares().is_some()
    }
}

impl Record {
    /// A record that has these grants and holds nothing else.
    pub fn new(uid: &str, namespace: &str, name: &str, grants: Vec<Grant>) -> Self {
        Self {
            version: VERSION,
            uid: uid.into(),
            namespace: namespace.into(),
            name: name.into(),
            pod_claim_name: None,
            grants,
            held_without_grant: Vec::new(),
            former_shares: BTreeMap::new(),
            requests_unknown: false,
            with_metadata: false,
            pods: None,
            first_grants: Vec::new(),
            awaits_kubelet: false,
            device_classes: BTreeMap::new(),
        }
    }

    /// The record of an `Allocate` response with these whole devices. It is named after them, so
    /// that the same response always has the same CDI names.
    pub fn of_allocate_response(devices: &[String]) -> Self {
        let grant = |device: &String| Grant { device: device.clone(), ..Grant::default() };
        let grants = BTreeSet::from_iter(devices).into_iter().map(grant).collect();
        let holder = HolderId::AllocateResponse { digest: &digest(devices) };
        Self::new(&holder.to_string(), "", "", grants)
    }

    /// The record of a pod that has these whole devices from a device plugin.
    pub fn of_pod(uid: &str, namespace: &str, name: &str, devices: &BTreeSet<String>) -> Self {
        let record = Self::new(&HolderId::Pod { uid }.to_string(), namespace, name, Vec::new());
        Self { held_without_grant: devices.iter().cloned().collect(), ..record }
    }

    /// Whose record this is.
    pub fn holder(&self) -> HolderId<'_> {
        HolderId::parse(&self.uid)
    }

    /// Which kind of holder this record belongs to.
    pub fn kind(&self) -> HolderKind {
        self.holder().kind()
    }

    /// Whether the holder is a ResourceClaim.
    pub fn is_claim(&self) -> bool {
        self.kind() == HolderKind::Claim
    }

    /// Whether this is a claim whose record was lost or damaged, and that has not been read from
    /// the API server since.
    pub fn is_rebuilt_claim(&self) -> bool {
        self.requests_unknown && self.is_claim()
    }

    /// The devices of a claim's earlier allocations, which a container may still have. Other kinds
    /// of holder have none.
    pub fn former_devices(&self) -> &[String] {
        if self.is_claim() { &self.held_without_grant } else { &[] }
    }

    /// The grants that keep others from a device, which are all but those of admin access.
    pub fn holding(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| !grant.admin_access)
    }

    /// The devices that the holder keeps others from, wholly or in part. A name can repeat.
    pub fn held(&self) -> impl Iterator<Item = &String> {
        self.holding().map(|grant| &grant.device).chain(&self.held_without_grant)
    }

    /// Each channel that a container of the holder may have, after the device that it came with.
    pub fn channels(&self) -> impl Iterator<Item = (&String, &GrantedChannel)> {
        let former = self.first_grants.iter().filter(|grant| self.holds(&grant.device));
        let grants = self.grants.iter().chain(former);
        grants.filter_map(|grant| Some((&grant.device, grant.channel.as_ref()?)))
    }

    /// Whether any of the holder's shares has a limit.
    pub fn has_limits(&self) -> bool {
        self.holding().filter_map(|grant| grant.share.as_ref()).any(|share| !share.limits.is_none())
    }

    /// Whether the device is among those [held](Self::held).
    pub fn holds(&self, device: &str) -> bool {
        self.held().any(|held| held == device)
    }

    /// Each of the record's devices, with the entry that the node's status shows for it. Admin
    /// access is included, and a device comes once for each share.
    pub fn holders(&self) -> impl Iterator<Item = (&String, Holder)> {
        let granted = self.grants.iter().map(|grant| {
            let share = grant.share.clone().filter(|_| !grant.admin_access);
            let device_class = self.device_classes.get(&grant.device).cloned().unwrap_or_default();
            let admin_access = grant.admin_access;
            let entry = Holder { admin_access, share, device_class, ..self.status_entry() };
            (&grant.device, entry)
        });
        let without_grant = self.held_without_grant.iter().flat_map(move |device| {
            let shares = match self.former_shares.get(device) {
                Some(shares) => shares.iter().cloned().map(Some).collect(),
                None => vec![None],
            };
            shares.into_iter().map(move |share| (device, Holder { share, ..self.status_entry() }))
        });
        granted.chain(without_grant)
    }

    fn status_entry(&self) -> Holder {
        let (namespace, uid, name) = (self.namespace.clone(), self.uid.clone(), self.name.clone());
        let entry = Holder { namespace, uid, ..Holder::default() };
        match self.kind() {
            HolderKind::Pod => Holder { pod: name, ..entry },
            HolderKind::Claim | HolderKind::AllocateResponse => Holder { claim: name, ..entry },
        }
    }

    /// A claim's shares of the device. `None` if the holder is not a claim, does not have the
    /// device, or has it whole.
    pub fn shares(&self, device: &str) -> Option<Vec<&Share>> {
        if !self.is_claim() {
            return None;
        }
        if self.held_without_grant.iter().any(|former| former == device) {
            return self.former_shares.get(device).map(|shares| shares.iter().collect());
        }
        let on_device = self.holding().filter(|grant| grant.device == device);
        let shares: Vec<_> = on_device.map(|grant| grant.share.as_ref()).collect::<Option<_>>()?;
        (!shares.is_empty()).then_some(shares)
    }

    /// This record with exactly these former devices. Of each it holds as much as `earlier` does.
    pub fn with_former_devices(
        self,
        devices: impl IntoIterator<Item = String>,
        earlier: &Self,
    ) -> Self {
        let held_without_grant = Vec::from_iter(BTreeSet::from_iter(devices));
        let shares = |device: &String| {
            Some((device.clone(), earlier.shares(device)?.into_iter().cloned().collect()))
        };
        let former_shares = held_without_grant.iter().filter_map(shares).collect();
        Self { former_shares, held_without_grant, ..self }
    }

    /// Whether this record already has every device that `wanted` asks for, with the same
    /// device-wide settings and all that its config requires. A record whose requests are unknown
    /// is taken to have any config. One that [awaits the kubelet](Self::awaits_kubelet) has been
    /// given nothing yet.
    pub fn covers(&self, wanted: &Self) -> bool {
        !self.awaits_kubelet
            && wanted.holding().all(|asked| {
                let is_same = |held: &Grant| {
                    held.device == asked.device
                        && held.device_wide == asked.device_wide
                        && held.config.enforced.is_superset(&asked.config.enforced)
                        && held.config.passthrough == asked.config.passthrough
                        && (held.config.rdma || !asked.config.rdma)
                };
                (self.requests_unknown && self.holds(&asked.device)) || self.holding().any(is_same)
            })
    }

    /// The grants, in the form in which a claim's status has them.
    pub fn allocation(&self) -> Allocation {
        let allocated = |grant: &Grant| AllocatedDevice {
            request: grant.request.clone(),
            device: grant.allocated_name(),
        };
        self.grants.iter().map(allocated).collect()
    }

    /// The digest that stands for the [`allocation`](Self::allocation) in the claim's CDI spec.
    pub fn allocation_digest(&self) -> String {
        let member = |AllocatedDevice { request, device }| format!("{request}={device}");
        digest(&Vec::from_iter(self.allocation().into_iter().map(member)))
    }

    /// The grants whose CDI names the kubelet has.
    pub fn known_to_kubelet(&self) -> &[Grant] {
        if self.first_grants.is_empty() { &self.grants } else { &self.first_grants }
    }
}
