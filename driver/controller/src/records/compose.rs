//! Gathers one container's record.

use std::collections::BTreeMap;

use kube::api::{ApiResource, GroupVersionKind};
use kube::core::NotUsed;
use kube::{Api, ResourceExt};
use polydra_classes::record::{DeviceRecord, Facts, Record, Software};
use polydra_classes::{Attributes, CLASS_LABEL, Variant};
use polydra_model::{DRIVER, Value, lenient_version, split_replica};
use polydra_slices::ApiError;
use serde::Deserialize;
use serde_json::Value as Json;

use super::Remembered;
use crate::cluster::Cluster;
use crate::pods::{Allocation, Container, Grant, Pod, Run};

/// What the pod alone says.
pub fn bare(pod: &Pod, container: &Container, run: &Run) -> Record {
    Record {
        namespace: pod.namespace.clone(),
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        owner: pod.owner.clone(),
        container: container.name.clone(),
        started_at: run.started.to_string(),
        image: container.image.clone(),
        image_digest: run.image_id.rsplit('@').next().unwrap_or_default().to_owned(),
        node: pod.node.clone(),
        ..Record::default()
    }
}

/// Whether anything ties the pod to Polydra. A claim that is gone may have been another driver's.
pub fn is_ours(pod: &Pod, remembered: &Remembered) -> bool {
    pod.containers.iter().any(|own| own.choices.is_some())
        || remembered.borrow().iter().any(|(_, grants)| !grants.is_empty())
}

pub async fn with_devices(
    mut record: Record,
    cluster: &Cluster,
    (pod, container): (&Pod, &Container),
    remembered: &Remembered,
) -> Result<Record, ApiError> {
    let (mut on_node, mut classes) = (None, BTreeMap::new());
    for used in &container.uses {
        let claim = &used.claim;
        let (grants, mut facts) = match Allocation::get(cluster, pod, claim).await? {
            Some(allocation) => (Some(allocation.grants), allocation.facts),
            None => {
                let own = remembered.borrow().iter().find(|(name, _)| name == claim).cloned();
                (own.map(|(_, grants)| grants), BTreeMap::new())
            }
        };
        if grants.is_none() {
            record.missing.push(format!("the devices of claim {claim}, which has been released"));
        }
        for grant in grants.iter().flatten().filter(|grant| used.covers(grant)) {
            let Grant { request, device_class, pool, device, admin_access, share, share_id } =
                grant.clone();
            if !facts.contains_key(&device) {
                if on_node.is_none() {
                    on_node = Some(facts_on(cluster, &pool).await?);
                }
                let own =
                    on_node.as_ref().and_then(|all| all.get(split_replica(&device).0).cloned());
                facts.extend(own.map(|own| (device.clone(), own)));
            }
            let facts = facts.get(&device).filter(|own| !own.attributes.is_empty());
            match facts {
                Some(facts) => record.software = facts.software.clone(),
                None => record.missing.push(format!("the facts of device {device}")),
            }
            if !classes.contains_key(&device_class) {
                classes.insert(device_class.clone(), class_of(cluster, &device_class).await?);
            }
            let class = classes.get(&device_class).cloned().flatten().unwrap_or_default();
            let implementation = implementation(cluster, &class, &device_class, facts);
            if implementation.is_none() {
                record.missing.push(format!("the implementation of device {device} in {class}"));
            }
            let entry = DeviceRecord {
                claim: claim.clone(),
                implementation: implementation.unwrap_or_default(),
                request,
                device_class,
                class,
                admin_access,
                pool,
                device,
                share,
                share_id,
                ..facts.map(DeviceRecord::from).unwrap_or_default()
            };
            if !record.devices.contains(&entry) {
                record.devices.push(entry);
            }
        }
    }
    Ok(record)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AcceleratorNode {
    #[serde(flatten)]
    software: Software,
    devices: Vec<NamedFacts>,
}

#[derive(Clone, Debug, Deserialize)]
struct NamedFacts {
    name: String,
    #[serde(flatten)]
    facts: Facts,
}

/// For a claim that is gone, or whose cluster has no device status.
async fn facts_on(cluster: &Cluster, node: &str) -> Result<BTreeMap<String, Facts>, ApiError> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(DRIVER, "v1beta1", "AcceleratorNode"));
    let api = Api::<kube::core::Object<Option<NotUsed>, AcceleratorNode>>::all_with(
        cluster.client.clone(),
        &kind,
    );
    let status = api.get_opt(node).await?.and_then(|object| object.status).unwrap_or_default();
    let AcceleratorNode { software, devices } = status;
    let whole = |own: NamedFacts| (own.name, Facts { software: software.clone(), ..own.facts });
    Ok(devices.into_iter().map(whole).collect())
}

/// A DeviceClass that only has a generated one's name belongs to no class.
async fn class_of(cluster: &Cluster, device_class: &str) -> Result<Option<String>, ApiError> {
    let Some((class, _)) = Variant::parse(device_class).filter(|_| !device_class.is_empty()) else {
        return Ok(None);
    };
    Ok(match cluster.all("DeviceClass").get_opt(device_class).await? {
        Some(object) => object.labels().get(CLASS_LABEL).cloned(),
        None => {
            cluster.classes.borrow().as_ref().and_then(|all| all.get(class)?.metadata.name.clone())
        }
    })
}

/// Empty where there is none to name, and `None` where there should be.
fn implementation(
    cluster: &Cluster,
    class: &str,
    device_class: &str,
    facts: Option<&Facts>,
) -> Option<String> {
    if class.is_empty() {
        return Some(String::new());
    }
    if let Some((_, Variant::Implementation(name))) = Variant::parse(device_class) {
        return Some(name.to_owned());
    }
    let classes = cluster.classes.borrow();
    let spec = &classes.as_ref()?.get(class)?.spec;
    if spec.implementations.is_empty() {
        return Some(String::new());
    }
    Some(spec.rules().implementation_of(&attributes(facts?))?.name.clone())
}

fn attributes(facts: &Facts) -> Attributes {
    let typed = |(name, plain): (&String, &Json)| {
        let value = match plain {
            Json::Bool(value) => Value::Bool(*value),
            Json::String(text) if name == "driverVersion" => Value::Version(lenient_version(text)),
            Json::String(text) => Value::String(text.clone()),
            other => Value::Int(other.as_i64()?),
        };
        Some((name.clone(), value))
    };
    Attributes(facts.attributes.iter().filter_map(typed).collect())
}
