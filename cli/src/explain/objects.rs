//! The fields that we read of API objects, in any of the three versions of `resource.k8s.io`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, PodSpec, Toleration};
use kube::core::{NotUsed, Object};
use polydra_api::classes::record::Facts;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::amount::Amount;
use crate::wire::attributes::Attributes;
use crate::wire::{Consumer, Meta, NodeMeta, slim};

pub type Claim = Object<ClaimSpec, ClaimStatus>;
pub type Template = Object<TemplateSpec, NotUsed>;
pub type DeviceClass = Object<ClassSpec, NotUsed>;
pub type TaintRule = Object<TaintRuleSpec, NotUsed>;
pub type Amounts = BTreeMap<String, Amount>;

slim! {
    struct Slice { spec: SliceSpec }
    struct SliceSpec {
        driver: String,
        pool: Pool,
        node_name: String,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
        devices: Vec<DeviceSpec>,
        shared_counters: Vec<Counters>,
    }
    struct Pool { name: String, generation: i64, resource_slice_count: usize }
    struct DeviceSpec {
        name: String,
        /// Where v1beta1 has all the rest.
        basic: Option<Box<DeviceSpec>>,
        attributes: Attributes,
        capacity: BTreeMap<String, Capacity>,
        allow_multiple_allocations: bool,
        consumes_counters: Vec<Counters>,
        taints: Vec<Taint>,
        node_name: String,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
    }
    struct Capacity { value: Amount, request_policy: Option<Box<Policy>> }
    struct Policy { default: Option<Amount>, valid_values: Vec<Amount>, valid_range: Option<Range> }
    struct Range { min: Amount, max: Option<Amount>, step: Option<Amount> }
    struct Counters {
        #[serde(alias = "counterSet")]
        name: String,
        counters: BTreeMap<String, Capacity>,
        compatibility_groups: Vec<IgnoredAny>,
    }
    struct Taint { key: String, value: String, effect: String }
    struct TaintRuleSpec { device_selector: Option<TaintTarget>, taint: Taint }
    struct TaintTarget {
        driver: Option<String>,
        pool: Option<String>,
        device: Option<String>,
        device_class_name: Option<String>,
        selectors: Vec<Selector>,
    }

    struct ClassSpec { selectors: Vec<Selector>, extended_resource_name: String }
    struct Selector { cel: Expression }
    struct Expression { expression: String }

    struct TemplateSpec { spec: ClaimSpec }
    struct ClaimSpec { devices: DeviceClaim }
    struct DeviceClaim { requests: Option<Vec<Request>>, constraints: Vec<Constraint> }
    struct Request {
        name: String,
        /// Where v1 and v1beta2 have the fields that follow `first_available`.
        exactly: Option<Box<Request>>,
        first_available: Vec<Request>,
        device_class_name: String,
        selectors: Vec<Selector>,
        allocation_mode: String,
        count: usize,
        admin_access: bool,
        tolerations: Vec<Toleration>,
        capacity: CapacityRequests,
        derived_attributes: Vec<IgnoredAny>,
    }
    struct CapacityRequests { requests: Amounts }
    struct Constraint {
        requests: Vec<String>,
        match_attribute: Option<String>,
        distinct_attribute: Option<String>,
    }
    struct ClaimStatus {
        allocation: Option<Allocation>,
        reserved_for: Vec<Consumer>,
        devices: Vec<DeviceStatus>,
    }
    struct Allocation { devices: Results, node_selector: Option<NodeSelector> }
    struct Results { results: Vec<Allocated> }
    struct Allocated {
        request: String,
        driver: String,
        pool: String,
        device: String,
        admin_access: Option<bool>,
        #[serde(rename = "shareID")]
        share_id: Option<String>,
        consumed_capacity: Amounts,
    }
    struct DeviceStatus { driver: String, pool: String, device: String, data: serde_json::Value }

    /// Of a claim that may be in the way, only what it has.
    struct OtherClaim { metadata: Meta, status: OtherStatus }
    struct OtherStatus { allocation: OtherAllocation, reserved_for: Vec<Consumer> }
    struct OtherAllocation { devices: Results }
    struct OtherPod { metadata: Meta, spec: PodSpec }

    struct Node { metadata: NodeMeta, spec: NodeSpec, status: NodeStatus }
    struct NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    struct NodeStatus { capacity: Amounts, allocatable: Amounts }

    struct AcceleratorNode { metadata: Meta, status: Inventory }
    struct Inventory { mode: String, migrating: bool, devices: Vec<Installed>, problems: Vec<Problem> }
    struct Problem { family: String, message: String }
    struct Installed {
        name: String,
        family: String,
        attributes: Attributes,
        health: Health,
        excluded: bool,
        served_by: String,
    }
    struct Health { state: String, message: String }
}

impl DeviceSpec {
    pub fn flattened(mut self) -> Self {
        match self.basic.take() {
            Some(basic) => Self { name: self.name, ..*basic },
            None => self,
        }
    }
}

impl AcceleratorNode {
    /// By family, a sentence that names what has paused it.
    pub fn pauses(&self) -> BTreeMap<String, String> {
        let pauses =
            self.status.problems.iter().filter(|problem| problem.message.starts_with("paused by "));
        let sentence = |Problem { family, message }: &Problem| {
            (family.clone(), format!("the family {family} is {message}"))
        };
        pauses.map(sentence).collect()
    }
}

impl Request {
    /// What would each satisfy it, in order, with the name that a result would have.
    pub fn choices(&self) -> Vec<(String, &Self)> {
        match &self.first_available[..] {
            [] => vec![(self.name.clone(), self.exactly.as_deref().unwrap_or(self))],
            all => all.iter().map(|own| (format!("{}/{}", self.name, own.name), own)).collect(),
        }
    }
}

impl ClaimSpec {
    pub fn requests(&self) -> &[Request] {
        self.devices.requests.as_deref().unwrap_or_default()
    }

    pub fn choices(&self) -> impl Iterator<Item = (String, &Request)> {
        self.requests().iter().flat_map(Request::choices)
    }
}

impl ClaimStatus {
    pub fn results(&self) -> &[Allocated] {
        self.allocation.as_ref().map_or(&[], |own| &own.devices.results)
    }

    /// What our agent has written about a device of the claim.
    pub fn facts(&self, result: &Allocated) -> Option<Facts> {
        let is_it = |own: &&DeviceStatus| {
            (&own.driver, &own.pool, &own.device) == (&result.driver, &result.pool, &result.device)
        };
        Facts::deserialize(&self.devices.iter().find(is_it)?.data).ok()
    }
}
