//! The fields that we read of Nodes, pods and AcceleratorNodes. Any may be absent, and words stay
//! text, so that an older or newer agent is no error.

use std::collections::BTreeMap;

use polydra_api::node_status::{Activity, Mode, Nic, UnmatchedRule, UsefulWhen};
use serde::{Deserialize, Serialize};

use crate::wire::attributes::Attributes;
use crate::wire::{Meta, NodeMeta, slim};

/// A quantity, near enough to count by. What is none is 0.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "String")]
pub struct Number(pub f64);

impl From<String> for Number {
    fn from(text: String) -> Self {
        Self(polydra_slices::whole_number(&text).unwrap_or_default() as f64)
    }
}

pub type Numbers = BTreeMap<String, Number>;

slim! {
    struct Condition { r#type: String, status: String }

    struct Node { metadata: NodeMeta, status: NodeStatus }
    struct NodeStatus {
        capacity: Numbers,
        allocatable: Numbers,
        conditions: Vec<Condition>,
        node_info: NodeInfo,
    }
    struct NodeInfo {
        kubelet_version: String,
        os_image: String,
        kernel_version: String,
        container_runtime_version: String,
    }

    struct Pod { metadata: Meta, spec: PodSpec, status: PodStatus }
    struct PodSpec {
        node_name: String,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resource_claims: Vec<ClaimReference>,
    }
    struct Container { resources: Resources, restart_policy: String, ports: Vec<Port> }
    struct Resources { limits: Numbers }
    struct Port { name: String, container_port: u16 }
    struct PodStatus {
        conditions: Vec<Condition>,
        resource_claim_statuses: Vec<ClaimReference>,
        extended_resource_claim_status: Option<ClaimReference>,
    }
    struct ClaimReference { resource_claim_name: Option<String> }

    /// An AcceleratorNode.
    struct Report { metadata: Meta, status: ReportStatus }
    struct ReportStatus {
        agent_version: String,
        os_image: String,
        kernel_version: String,
        container_runtime_version: String,
        mode: String,
        config_document: Option<usize>,
        unmatched_rules: Vec<UnmatchedRule>,
        useful_when: Option<UsefulWhen>,
        families: Vec<Family>,
        devices: Vec<Reported>,
        nics: Vec<Nic>,
        problems: Vec<Problem>,
    }
    struct Family { name: String, state: String, message: String, dra_drivers: Vec<String> }
    struct Problem { family: String, device: String, message: String }
    struct Reported {
        name: String,
        family: String,
        product: String,
        firmware_version: String,
        driver_version: String,
        attributes: Attributes,
        health: Health,
        excluded: bool,
        served_by: String,
        holders: Vec<ReportedHolder>,
        activity: Activity,
    }
    #[derive(Serialize)]
    struct Health {
        state: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        reason: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        message: String,
    }
    struct ReportedHolder {
        namespace: String,
        claim: String,
        pod: String,
        uid: String,
        admin_access: bool,
        part: String,
        share: Option<Share>,
    }
    struct Share { amount: f64, total: f64 }
}

fn is_ready(conditions: &[Condition]) -> Option<bool> {
    conditions.iter().find(|own| own.r#type == "Ready").map(|own| own.status == "True")
}

impl Node {
    pub fn is_down(&self) -> bool {
        is_ready(&self.status.conditions) == Some(false)
    }
}

impl ReportStatus {
    /// A node has a slice only while it has a device to offer through DRA.
    pub fn has_devices_to_publish(&self) -> bool {
        let is_offered = |device: &Reported| {
            device.served_by == "DRA" && !device.excluded && !device.health.is_unhealthy()
        };
        self.mode != Mode::DevicePlugin.as_str() && self.devices.iter().any(is_offered)
    }
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        is_ready(&self.status.conditions) == Some(true)
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        let all = self.spec.resource_claims.iter().chain(&self.status.resource_claim_statuses);
        all.filter_map(|own| own.resource_claim_name.as_deref())
    }

    /// What it asks of each extended resource: its containers' and sidecars' sum, or an init
    /// container's with the sidecars before it, if that is more.
    pub fn extended_resources(&self) -> BTreeMap<&str, f64> {
        let (mut lasting, mut most) = (BTreeMap::<_, f64>::new(), BTreeMap::<_, f64>::new());
        let inits =
            self.spec.init_containers.iter().map(|own| (own, own.restart_policy == "Always"));
        for (container, lasts) in inits.chain(self.spec.containers.iter().map(|own| (own, true))) {
            let limits = container.resources.limits.iter();
            for (name, amount) in limits.filter(|(name, own)| name.contains('/') && own.0 > 0.0) {
                let before = lasting.entry(name.as_str()).or_default();
                let most = most.entry(name.as_str()).or_default();
                *most = most.max(*before + amount.0);
                if lasts {
                    *before += amount.0;
                }
            }
        }
        most
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_init_container_counts_only_while_it_runs() {
        let asks = |count: &str, policy| json!({"restartPolicy": policy, "resources": {"limits": {"a/b": count}}});
        let total = |inits| {
            let spec =
                json!({"initContainers": inits, "containers": [asks("1", ""), asks("1", "")]});
            let pod: Pod = serde_json::from_value(json!({"spec": spec})).unwrap();
            pod.extended_resources()["a/b"]
        };
        assert_eq!(total(json!([asks("1", "")])), 2.0);
        assert_eq!(total(json!([asks("1", "Always")])), 3.0);
        assert_eq!(total(json!([asks("1", "Always"), asks("4", "")])), 5.0);
    }
}
