//! Gathers one container's record. Whatever cannot be found out is listed in the record as missing.

use std::collections::BTreeMap;

use kube::ResourceExt;
use polydra_api::classes::record::{DeviceRecord, Facts, Record};
use polydra_api::classes::{Attributes, CLASS_LABEL, Variant};
use polydra_api::node_status::{Holder, NodeStatus};
use polydra_kubernetes::ApiError;
use polydra_model::{Value, lenient_version, split_replica};
use serde_json::Value as Json;

use super::seen::SeenClaims;
use crate::cluster::Cluster;
use crate::pods::{Allocation, ClaimOrigin, Container, Grant, Run, TrackedPod};

/// The part of the record that the pod alone gives.
pub fn without_devices(pod: &TrackedPod, container: &Container, run: &Run) -> Record {
    Record {
        namespace: pod.reference.namespace.clone(),
        pod: pod.reference.name.clone(),
        pod_uid: pod.reference.uid.clone(),
        owner: pod.owner.clone(),
        container: container.name.clone(),
        started_at: run.started.to_string(),
        image: container.image.clone(),
        image_digest: run.image_id.rsplit('@').next().unwrap_or_default().to_owned(),
        node: pod.node.clone(),
        placement: pod.placement.clone(),
        ..Record::default()
    }
}

/// Whether anything ties the pod to Polydra. A claim that is gone may have been another driver's.
pub fn is_ours(pod: &TrackedPod, seen: &SeenClaims) -> bool {
    pod.containers.iter().any(|container| container.image_choices.is_some())
        || seen.has_our_devices()
}

/// Adds each of the container's devices for which there is proof that it was prepared.
///
/// The node's status stands in for that of a claim which is gone or has no device status. It is
/// read at most once, as is each DeviceClass.
pub async fn with_devices(
    mut record: Record,
    cluster: &Cluster,
    pod: &TrackedPod,
    container: &Container,
    seen: &SeenClaims,
) -> Result<Record, ApiError> {
    let (mut node, mut classes) = (None, BTreeMap::new());
    for used in &container.claims {
        let claim = &used.claim;
        let allocation = Allocation::get(cluster, pod, claim).await?;
        // A kubelet starts a container only after the pod's own claim has been prepared, so there
        // the start is proof. But it may ignore the scheduler's claim for an extended resource, and
        // may reuse what it prepared for an earlier allocation of a named claim.
        let is_start_proof =
            used.origin == ClaimOrigin::Template && (allocation.is_none() || pod.has_ended);
        let (grants, facts_in_claim) = match allocation {
            Some(allocation) => (Some(allocation.grants), allocation.facts),
            None => (seen.get(claim), BTreeMap::new()),
        };
        let Some(grants) = grants else {
            record.missing.push(format!("the devices of claim {claim}, which has been released"));
            continue;
        };
        for grant in grants.into_iter().filter(|grant| grant.is_for(used)) {
            let Grant { device, device_class, .. } = &grant;
            if !facts_in_claim.contains_key(device) && node.is_none() {
                node = Some(cluster.node_status(&grant.pool).await?);
            }
            let namespace = &pod.reference.namespace;
            let holder = node.as_ref().and_then(|node| holder(node, namespace, claim, device));
            if !(grant.is_prepared || is_start_proof || holder.is_some()) {
                record.missing.push(format!(
                    "whether it has device {device} of claim {claim}: the agent has not reported \
                     preparing it"
                ));
                continue;
            }
            // The device's attributes say what a new share would get, and not what this one got.
            let of_holder = || Some(holder?.share.as_ref()?.limits);
            let is_share = !grant.share.is_empty() && !grant.admin_access;
            let limits = grant.is_prepared.then_some(grant.limits).or_else(of_holder);
            if is_share && limits.is_none() {
                record.missing.push(format!("the limits on its share of device {device}"));
            }
            let facts = (facts_in_claim.get(device).cloned())
                .or_else(|| facts_on_node(node.as_ref()?, device))
                .filter(|facts| !facts.attributes.is_empty());
            match &facts {
                Some(facts) => record.software = facts.software.clone(),
                None => record.missing.push(format!("the facts of device {device}")),
            }
            if !classes.contains_key(device_class) {
                classes.insert(device_class.clone(), class_of(cluster, device_class).await?);
            }
            let class = classes.get(device_class).cloned().flatten().unwrap_or_default();
            let implementation = implementation(cluster, &class, device_class, facts.as_ref());
            if implementation.is_none() {
                record.missing.push(format!("the implementation of device {device} in {class}"));
            }
            let entry = DeviceRecord {
                claim: claim.clone(),
                class,
                limits: limits.filter(|_| is_share),
                implementation: implementation.unwrap_or_default(),
                ..device_record(grant, facts.as_ref())
            };
            if !record.devices.contains(&entry) {
                record.devices.push(entry);
            }
        }
    }
    Ok(record)
}

fn device_record(grant: Grant, facts: Option<&Facts>) -> DeviceRecord {
    let Grant { request, device_class, pool, device, admin_access, share, share_id, .. } = grant;
    let from_facts = facts.map(DeviceRecord::from).unwrap_or_default();
    DeviceRecord {
        request,
        device_class,
        admin_access,
        pool,
        device,
        share,
        share_id,
        ..from_facts
    }
}

fn facts_on_node(node: &NodeStatus, allocated: &str) -> Option<Facts> {
    let (name, _replica) = split_replica(allocated);
    let device = node.devices.iter().find(|device| device.name == name)?;
    Some(Facts::of_reported(node, device))
}

/// The claim's entry among the holders of the allocated device, if the node has prepared it.
fn holder<'a>(
    node: &'a NodeStatus,
    namespace: &str,
    claim: &str,
    allocated: &str,
) -> Option<&'a Holder> {
    let (name, _replica) = split_replica(allocated);
    node.devices.iter().find_map(|device| {
        device.holders.iter().find(|holder| {
            let held = if holder.part.is_empty() { &device.name } else { &holder.part };
            holder.namespace == namespace && holder.claim == claim && held == name
        })
    })
}

/// The AcceleratorClass that generated a DeviceClass, if any. The label decides, since someone
/// else's DeviceClass may have such a name. Only for one that is gone does the name decide.
async fn class_of(cluster: &Cluster, device_class: &str) -> Result<Option<String>, ApiError> {
    let Some((class, _)) = Variant::parse(device_class).filter(|_| !device_class.is_empty()) else {
        return Ok(None);
    };
    Ok(match cluster.device_classes().get_opt(device_class).await? {
        Some(object) => object.labels().get(CLASS_LABEL).cloned(),
        None => {
            let classes = cluster.classes.borrow();
            classes.as_ref().and_then(|classes| classes.get(class)?.metadata.name.clone())
        }
    })
}

/// The name of the device's implementation in its class. It is empty if the device has no class or
/// the class lists no implementation, and `None` if there should be one and it cannot be found.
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

/// Gives the facts' plain JSON values the types that the class rules expect.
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
