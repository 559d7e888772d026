//! The device that a command names, and what the cluster says of it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::{DeviceStatus, ServedBy};
use polydra_kubernetes::objects::{Device as SliceEntry, ResourceClaim, ResourceSlice};
use polydra_kubernetes::{ApiError, Owner, PodReference};
use polydra_model::{DRIVER, is_within, physical_name};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::{self, Collection};
use crate::fleet::node_name;

/// How often a command looks again while it waits for an agent.
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(id = "target")]
pub struct Flags {
    /// The device's node
    #[arg(value_parser = node_name)]
    node: String,

    /// The device's name, as `polydra devices` shows it, or its UUID or serial number
    device: String,

    #[command(flatten)]
    pub cluster: cluster::Flags,
}

pub struct Target {
    pub client: Client,
    pub node: Owner,
    /// The Node's annotations when the command began.
    pub annotations: BTreeMap<String, String>,
    /// The name of the device or the partition.
    pub device: String,
    dra_version: Option<&'static str>,
}

/// A claim that has the device, or a pod that has it through a device plugin.
pub struct Holder {
    /// Such as `claim team/train`.
    pub name: String,
    pub uid: String,
    pub pods: Vec<PodReference>,
}

impl Flags {
    /// Finds the device. One that its node no longer has is accepted only if the Node has an
    /// annotation of it with the prefix `leftover`.
    pub async fn find(&self, leftover: Option<&str>) -> Result<Target> {
        let (client, name) = (self.cluster.connect().await?, &self.node);
        let node = Api::<Node>::all(client.clone()).get_metadata_opt(name).await;
        let node = node.map_err(ApiError::from).context(format!("cannot read node {name}"))?;
        let node =
            node.context(format!("the cluster has no node {name}; see kubectl get nodes"))?;
        let mut target = Target {
            dra_version: cluster::dra_version(&client).await?,
            node: Owner { name: name.clone(), uid: node.uid() },
            annotations: node.annotations().clone(),
            device: self.device.trim().to_owned(),
            client,
        };
        let key = leftover.map(|prefix| format!("{prefix}{}", target.device));
        if key.is_some_and(|key| target.annotations.contains_key(&key)) {
            return Ok(target);
        }
        let all = target.all_statuses().await?;
        let found = all.iter().find_map(|status| target.name_if_meant(status));
        let Some((device, status)) = found else {
            bail!("node {name} has no device {:?}; see polydra devices {name}", target.device);
        };
        let is_theirs = status.served_by == ServedBy::Vendor && leftover.is_none();
        ensure!(!is_theirs, "{device} is served by its vendor's software, and not by Polydra");
        target.device = device.to_owned();
        Ok(target)
    }
}

impl Target {
    /// The name that the user means, if it is that of this device or of its whole device.
    fn name_if_meant<'a>(&self, status: &'a DeviceStatus) -> Option<(&'a str, &'a DeviceStatus)> {
        let is = |text: &str| !text.is_empty() && text.eq_ignore_ascii_case(&self.device);
        let forms = [(status.name.as_str(), "id"), (physical_name(&status.name), "parent")];
        let mut meant = forms.into_iter();
        let found = meant.find(|(name, id)| is(name) || is(status.attributes.text(id)));
        found.map(|(name, _)| (name, status))
    }

    /// Such as `gpu-0 of node a`.
    pub fn title(&self) -> String {
        format!("{} of node {}", self.device, self.node.name)
    }

    async fn all_statuses(&self) -> Result<Vec<DeviceStatus>> {
        Ok(cluster::status_of(&self.client, &self.node.name).await?.devices)
    }

    /// What the agent now reports of the device and of its partitions.
    pub async fn statuses(&self) -> Result<Vec<DeviceStatus>> {
        let mut all = self.all_statuses().await?;
        all.retain(|status| is_within(&status.name, &self.device));
        Ok(all)
    }

    /// What the slices publish of the device: itself, its replicas or its partitions.
    pub async fn slice_entries(&self) -> Result<Vec<SliceEntry>> {
        let fields = format!("spec.nodeName={},spec.driver={DRIVER}", self.node.name);
        let slices = Collection::if_served(self.dra_version, "resourceslices");
        let slices: Vec<ResourceSlice> = self.list(slices.with_fields(Some(fields))).await?;
        let entries = slices.into_iter().flat_map(|slice| slice.spec.devices);
        Ok(entries.filter(|entry| is_within(&entry.name, &self.device)).collect())
    }

    /// The holders that the agent reports, and the claims that are allocated the device and are not
    /// prepared yet. Admin access holds nothing.
    pub async fn holders(&self) -> Result<Vec<Holder>> {
        let claims = Collection::if_served(self.dra_version, "resourceclaims");
        let claims: Vec<ResourceClaim> = self.list(claims).await?;
        let has_device = |claim: &&ResourceClaim| {
            let mut results = claim.devices_in(&self.node.name);
            results.any(|result| result.driver == DRIVER && is_within(&result.device, &self.device))
        };
        let of_claim = |claim: &ResourceClaim| Holder {
            name: format!("claim {}/{}", claim.metadata.namespace, claim.metadata.name),
            uid: claim.metadata.uid.clone(),
            pods: claim.pods().collect(),
        };
        let mut holders = Vec::from_iter(claims.iter().filter(has_device).map(of_claim));
        for held in self.statuses().await?.into_iter().flat_map(|status| status.holders) {
            if held.admin_access || holders.iter().any(|holder| holder.uid == held.uid) {
                continue;
            }
            let pod = PodReference { namespace: held.namespace, name: held.pod, uid: held.uid };
            let (name, uid) = (pod.name.as_str(), pod.uid.clone());
            holders.push(match (held.claim.as_str(), name) {
                ("", "") => {
                    Holder { name: "a pod that is being admitted".into(), uid, pods: vec![] }
                }
                ("", _) => Holder { name: format!("pod {pod}"), uid, pods: vec![pod] },
                (claim, _) => {
                    Holder { name: format!("claim {}/{claim}", pod.namespace), uid, pods: vec![] }
                }
            });
        }
        Ok(holders)
    }

    /// Fails if the list is forbidden, since an empty answer would pass for a free device.
    pub async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        collection: Collection,
    ) -> Result<Vec<T>> {
        let plural = collection.plural;
        let answer = collection.list(&self.client).await?;
        ensure!(!answer.is_forbidden(), "you may not list {plural}");
        Ok(answer.ok().unwrap_or_default())
    }

    /// Sets one annotation of the Node to this JSON, or removes it. Nothing else of the Node
    /// changes.
    pub async fn annotate(&self, prefix: &str, device: &str, value: Option<Value>) -> Result<()> {
        let (key, text) = (format!("{prefix}{device}"), value.map(|value| value.to_string()));
        let patch = Patch::Merge(json!({"metadata": {"annotations": {key: text}}}));
        let (nodes, name) = (Api::<Node>::all(self.client.clone()), &self.node.name);
        let patched = nodes.patch(name, &PatchParams::default(), &patch).await;
        patched.map(drop).map_err(ApiError::from).context(format!("cannot change node {name}"))
    }
}
