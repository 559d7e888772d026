//! What the ledger stores for one claim. Later releases must read this format whole.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::DeviceConfig;
use polydra_api::node_status::Holder;
use polydra_model::{ClaimSettings, Share, replica_name};
use serde::{Deserialize, Serialize};

use super::kind::{self, Kind, digest};

pub const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u64,
    pub uid: String,
    /// These two are empty if the record was rebuilt from a CDI spec alone.
    pub namespace: String,
    pub name: String,
    /// What its pod calls it, if it was made from a template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_claim_name: Option<String>,
    pub grants: Vec<Grant>,
    /// Devices of an earlier allocation of this claim that a container may still have, or a pod's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_held: Vec<String>,
    /// What it had of those among them that it did not have whole.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub former_shares: BTreeMap<String, Vec<Share>>,
    /// Only which devices it holds is known, not their requests and configs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebuilt: bool,
    /// It was first prepared with the file of device facts. A container that started without that
    /// mount may be unable to restart with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub with_metadata: bool,
    /// The UIDs of the pods that were seen to be reserved these grants. `None` until its claim has
    /// been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<Vec<String>>,
    /// What it was first granted, if it has been allocated anew since. The kubelet keeps the CDI
    /// names of these until it unprepares the claim. In a rebuilt record they are the kubelet's word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_grants: Vec<Grant>,
}

/// Each request of a claim with a device, as the claim's allocation names it.
pub type Allocation = BTreeSet<(String, String)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub device: String,
    pub request: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subrequest: Option<String>,
    pub admin_access: bool,
    pub config: DeviceConfig,
    /// `None` is all of the device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    /// What tells it from other shares in its claim's allocation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_id: Option<String>,
    /// Those of its config's settings that change the physical device.
    #[serde(default, skip_serializing_if = "ClaimSettings::is_empty")]
    pub device_wide: ClaimSettings,
}

impl Grant {
    /// The device's name in the claim's allocation.
    pub fn allocated_name(&self) -> String {
        self.replica()
            .map_or_else(|| self.device.clone(), |index| replica_name(&self.device, index))
    }

    pub fn replica(&self) -> Option<u32> {
        self.share.as_ref()?.replica
    }
}

impl Record {
    pub fn new(uid: &str, namespace: &str, name: &str, grants: Vec<Grant>) -> Self {
        Self {
            version: VERSION,
            uid: uid.into(),
            namespace: namespace.into(),
            name: name.into(),
            pod_claim_name: None,
            grants,
            also_held: Vec::new(),
            former_shares: BTreeMap::new(),
            rebuilt: false,
            with_metadata: false,
            pods: None,
            first_grants: Vec::new(),
        }
    }

    /// Named after its devices, so that the same answer always has the same CDI names.
    pub fn of_answer(devices: &[String]) -> Self {
        let grant = |device: &String| Grant { device: device.clone(), ..Grant::default() };
        let grants = BTreeSet::from_iter(devices).into_iter().map(grant).collect();
        Self::new(&format!("{}{}", kind::ANSWER, digest(devices)), "", "", grants)
    }

    pub fn of_pod(uid: &str, namespace: &str, name: &str, devices: &BTreeSet<String>) -> Self {
        let record = Self::new(&format!("{}{uid}", kind::POD), namespace, name, Vec::new());
        Self { also_held: devices.iter().cloned().collect(), ..record }
    }

    /// The devices that no other claim may have. Admin access holds none.
    pub fn held(&self) -> impl Iterator<Item = &String> {
        self.holding().map(|grant| &grant.device).chain(&self.also_held)
    }

    /// Each of its devices, with how the claim has it.
    pub fn holders(&self) -> impl Iterator<Item = (&String, Holder)> {
        let granted = self.grants.iter().map(|grant| {
            (&grant.device, grant.admin_access, grant.share.clone().filter(|_| !grant.admin_access))
        });
        let former = self.also_held.iter().flat_map(|device| {
            let shares = self.former_shares.get(device);
            let shares = shares.map_or(vec![None], |all| all.iter().cloned().map(Some).collect());
            shares.into_iter().map(move |share| (device, false, share))
        });
        granted.chain(former).map(|(device, admin_access, share)| {
            let [namespace, name, uid] =
                [&self.namespace, &self.name, &self.uid].map(String::clone);
            let holder = Holder { namespace, uid, admin_access, share, ..Holder::default() };
            match Kind::of(&self.uid) {
                Kind::Pod => (device, Holder { pod: name, ..holder }),
                Kind::Claim | Kind::Answer => (device, Holder { claim: name, ..holder }),
            }
        })
    }

    /// `None` unless it is a claim that has the device, and has it only in shares.
    pub fn shares(&self, device: &str) -> Option<Vec<&Share>> {
        if Kind::of(&self.uid) != Kind::Claim {
            return None;
        }
        if self.also_held.iter().any(|held| held == device) {
            return self.former_shares.get(device).map(|shares| shares.iter().collect());
        }
        let on_device = self.holding().filter(|grant| grant.device == device);
        let shares: Vec<_> = on_device.map(|grant| grant.share.as_ref()).collect::<Option<_>>()?;
        (!shares.is_empty()).then_some(shares)
    }

    /// With these devices still held beside its grants, each as far as `earlier` has it.
    pub fn also_holding(self, devices: impl IntoIterator<Item = String>, earlier: &Self) -> Self {
        let also_held = Vec::from_iter(BTreeSet::from_iter(devices));
        let shares = |device: &String| {
            Some((device.clone(), earlier.shares(device)?.into_iter().cloned().collect()))
        };
        Self { former_shares: also_held.iter().filter_map(shares).collect(), also_held, ..self }
    }

    /// Its grants that hold something.
    pub fn holding(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| !grant.admin_access)
    }

    /// Whether it has all that the other asks for. A rebuilt one does not know its settings.
    pub fn covers(&self, wanted: &Self) -> bool {
        wanted.holding().all(|asked| {
            let is_same =
                |own: &Grant| own.device == asked.device && own.device_wide == asked.device_wide;
            (self.rebuilt && self.holds(&asked.device)) || self.holding().any(is_same)
        })
    }

    pub fn allocation(&self) -> Allocation {
        self.grants.iter().map(|grant| (grant.request.clone(), grant.allocated_name())).collect()
    }

    /// Stands for its [`allocation`](Self::allocation) in its spec.
    pub fn allocation_digest(&self) -> String {
        let pairs =
            self.allocation().into_iter().map(|(request, device)| format!("{request}={device}"));
        digest(&Vec::from_iter(pairs))
    }

    /// The grants whose CDI names the kubelet has.
    pub fn known_to_kubelet(&self) -> &[Grant] {
        if self.first_grants.is_empty() { &self.grants } else { &self.first_grants }
    }

    pub fn holds(&self, device: &str) -> bool {
        self.held().any(|held| held == device)
    }
}

/// A UID becomes part of file names and CDI names, so it may hold nothing that means something there.
pub fn is_uid(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}
