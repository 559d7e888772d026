//! Gathers one container's record.

use std::collections::BTreeMap;

use kube::ResourceExt;
use polydra_api::classes::record::{DeviceRecord, Facts, Record, Software};
use polydra_api::classes::{Attributes, CLASS_LABEL, Variant};
use polydra_model::{Value, lenient_version, split_replica};
use polydra_slices::ApiError;
use serde::Deserialize;
use serde_json::Value as Json;

use super::Remembered;
use crate::cluster::Cluster;
use crate::pods::{Allocation, Container, Grant, Pod, Run, Source};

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
        let allocation = Allocation::get(cluster, pod, claim).await?;
        // A kubelet starts a container only once it has had the pod's own claim prepared. But it may
        // ignore the scheduler's claim, or reuse what it prepared for a named one's former allocation.
        let is_start_proof =
            used.source == Source::Template && (allocation.is_none() || pod.has_ended);
        let (grants, mut facts) = match allocation {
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
            let Grant {
                request,
                device_class,
                pool,
                device,
                admin_access,
                share,
                share_id,
                is_described,
            } = grant.clone();
            if !facts.contains_key(&device) && on_node.is_none() {
                on_node = Some(cluster.node_status::<AcceleratorNode>(&pool).await?);
            }
            let is_held = |node: &AcceleratorNode| node.holds(&pod.namespace, claim, &device);
            if !(is_described || is_start_proof || on_node.as_ref().is_some_and(is_held)) {
                record.missing.push(format!(
                    "whether it has device {device} of claim {claim}: the agent has not reported \
                     preparing it"
                ));
                continue;
            }
            if !facts.contains_key(&device) {
                let known = on_node.as_ref().and_then(|node| node.facts(&device));
                facts.extend(known.map(|known| (device.clone(), known)));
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

/// Its status stands in for that of a claim that is gone, or that has no device status.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AcceleratorNode {
    #[serde(flatten)]
    software: Software,
    devices: Vec<DeviceStatus>,
}

#[derive(Clone, Debug, Deserialize)]
struct DeviceStatus {
    name: String,
    #[serde(default)]
    holders: Vec<Holder>,
    #[serde(flatten)]
    facts: Facts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Holder {
    namespace: String,
    claim: String,
    /// The part on demand that it has, if not the device itself.
    part: String,
}

impl AcceleratorNode {
    fn facts(&self, allocated: &str) -> Option<Facts> {
        let device =
            self.devices.iter().find(|device| device.name == split_replica(allocated).0)?;
        Some(Facts { software: self.software.clone(), ..device.facts.clone() })
    }

    /// Whether the node's ledger has that device prepared for that claim.
    fn holds(&self, namespace: &str, claim: &str, allocated: &str) -> bool {
        self.devices.iter().any(|device| {
            device.holders.iter().any(|holder| {
                let held = if holder.part.is_empty() { &device.name } else { &holder.part };
                holder.namespace == namespace
                    && holder.claim == claim
                    && held == split_replica(allocated).0
            })
        })
    }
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
