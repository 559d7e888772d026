//! The fields that we read of API objects, in any of the three versions of `resource.k8s.io`.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::{NodeSelector, Toleration};
use kube::core::{NotUsed, Object};
use polydra_classes::record::Facts;
use serde::Deserialize;

use super::amount::Amount;

pub type Slice = Object<SliceSpec, NotUsed>;
pub type Claim = Object<ClaimSpec, ClaimStatus>;
pub type Template = Object<TemplateSpec, NotUsed>;
pub type DeviceClass = Object<ClassSpec, NotUsed>;
pub type TaintRule = Object<TaintRuleSpec, NotUsed>;
pub type Node = Object<NodeSpec, NodeStatus>;
pub type AcceleratorNode = Object<Option<NotUsed>, Inventory>;
pub type Amounts = BTreeMap<String, Amount>;

/// Structs whose fields are all public, optional, and in camel case on the wire.
macro_rules! wire {
    ($($name:ident { $($(#[$about:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $($(#[$about])* pub $field: $type),* }
    )*};
}

wire! {
    SliceSpec {
        driver: String,
        pool: Pool,
        node_name: String,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
        devices: Vec<DeviceSpec>,
        shared_counters: Vec<Counters>,
    }
    Pool { name: String, generation: i64, resource_slice_count: usize }
    DeviceSpec {
        name: String,
        /// Where v1beta1 has all the rest.
        basic: Option<Box<DeviceSpec>>,
        attributes: BTreeMap<String, Attribute>,
        capacity: BTreeMap<String, Capacity>,
        allow_multiple_allocations: bool,
        consumes_counters: Vec<Counters>,
        taints: Vec<Taint>,
        node_name: String,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
    }
    TypedValue {
        int: Option<i64>,
        bool: Option<bool>,
        string: Option<String>,
        version: Option<String>,
    }
    Capacity { value: Amount, request_policy: Option<Box<Policy>> }
    Policy { default: Option<Amount>, valid_values: Vec<Amount>, valid_range: Option<Range> }
    Range { min: Amount, max: Option<Amount>, step: Option<Amount> }
    Counters {
        #[serde(alias = "counterSet")]
        name: String,
        counters: BTreeMap<String, Capacity>,
    }
    Taint { key: String, value: String, effect: String }
    TaintRuleSpec { device_selector: Option<TaintTarget>, taint: Taint }
    TaintTarget {
        driver: Option<String>,
        pool: Option<String>,
        device: Option<String>,
        device_class_name: Option<String>,
        selectors: Vec<Selector>,
    }

    ClassSpec { selectors: Vec<Selector>, extended_resource_name: String }
    Selector { cel: Expression }
    Expression { expression: String }

    TemplateSpec { spec: ClaimSpec }
    ClaimSpec { devices: DeviceClaim }
    DeviceClaim { requests: Option<Vec<Request>>, constraints: Vec<Constraint> }
    Request {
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
    }
    CapacityRequests { requests: Amounts }
    Constraint {
        requests: Vec<String>,
        match_attribute: Option<String>,
        distinct_attribute: Option<String>,
    }
    ClaimStatus {
        allocation: Option<Allocation>,
        reserved_for: Vec<Consumer>,
        devices: Vec<DeviceStatus>,
    }
    Consumer { name: String }
    Allocation { devices: Results, node_selector: Option<NodeSelector> }
    Results { results: Vec<Allocated> }
    Allocated {
        request: String,
        driver: String,
        pool: String,
        device: String,
        admin_access: Option<bool>,
        #[serde(rename = "shareID")]
        share_id: Option<String>,
        consumed_capacity: Amounts,
    }
    DeviceStatus { driver: String, pool: String, device: String, data: serde_json::Value }

    NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    NodeStatus { capacity: Amounts, allocatable: Amounts }

    Inventory { devices: Vec<Installed> }
    Installed {
        name: String,
        attributes: BTreeMap<String, serde_json::Value>,
        health: Health,
        excluded: bool,
        served_by: String,
    }
    Health { state: String, message: String }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "TypedValue")]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    Text(String),
    Version(String),
    /// A list, or a type that is newer than this program.
    Other,
}

impl From<TypedValue> for Attribute {
    fn from(typed: TypedValue) -> Self {
        (typed.int.map(Self::Int).or(typed.bool.map(Self::Bool)))
            .or(typed.string.map(Self::Text).or(typed.version.map(Self::Version)))
            .unwrap_or(Self::Other)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Version(text) => text.fmt(f),
            Self::Other => f.write_str("a list"),
        }
    }
}

impl DeviceSpec {
    pub fn flattened(mut self) -> Self {
        match self.basic.take() {
            Some(basic) => Self { name: self.name, ..*basic },
            None => self,
        }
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
