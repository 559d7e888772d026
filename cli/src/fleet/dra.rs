//! The fields that we read of `resource.k8s.io`, in any of its versions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::objects::{Number, Numbers};
use crate::wire::attributes::Attributes;
use crate::wire::{Consumer, Meta, slim};

slim! {
    struct Slice { metadata: Meta, spec: SliceSpec }
    struct SliceSpec { driver: String, node_name: String, pool: Pool, devices: Vec<Offer> }
    struct Pool { name: String, generation: i64, resource_slice_count: usize }
    struct OfferFields {
        name: String,
        attributes: Attributes,
        capacity: BTreeMap<String, Capacity>,
        taints: Vec<Taint>,
        consumes_counters: Vec<Counters>,
        allow_multiple_allocations: bool,
        /// Where v1beta1 keeps all but the name.
        basic: Option<Box<OfferFields>>,
    }
    struct Capacity { value: Number }
    struct Taint { key: String, value: String, effect: String }
    struct Counters { counter_set: String }

    struct Claim { metadata: Meta, spec: ClaimSpec, status: ClaimStatus }
    struct ClaimSpec { devices: Requests }
    struct Requests { requests: Vec<Request> }
    struct Request {
        device_class_name: String,
        allocation_mode: String,
        count: Option<f64>,
        admin_access: bool,
        capacity: CapacityRequest,
        exactly: Option<Box<Request>>,
        first_available: Vec<Request>,
    }
    struct CapacityRequest { requests: BTreeMap<String, String> }
    struct ClaimStatus { allocation: Option<Allocation>, reserved_for: Vec<Consumer> }
    struct Allocation { devices: Results }
    struct Results { results: Vec<Allocated> }
    struct Allocated {
        driver: String,
        pool: String,
        device: String,
        admin_access: bool,
        consumed_capacity: Numbers,
    }

    /// What drivers say of a claim's devices, which a tenant may read.
    struct Described { status: DescribedStatus }
    struct DescribedStatus { devices: Vec<DescribedDevice> }
    struct DescribedDevice { driver: String, pool: String, device: String, data: serde_json::Value }

    struct Class { metadata: Meta, spec: ClassSpec }
    struct ClassSpec { selectors: Vec<Selector>, extended_resource_name: Option<String> }
    struct Selector { cel: Cel }
    struct Cel { expression: String }

    struct TaintRule { metadata: Meta, spec: TaintRuleSpec }
    struct TaintRuleSpec { device_selector: Option<IgnoredAny>, taint: Taint }
}

/// One device of a slice.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "OfferFields")]
pub struct Offer(OfferFields);

impl From<OfferFields> for Offer {
    fn from(mut fields: OfferFields) -> Self {
        Self(match fields.basic.take() {
            Some(basic) => OfferFields { name: fields.name, ..*basic },
            None => fields,
        })
    }
}

impl std::ops::Deref for Offer {
    type Target = OfferFields;

    fn deref(&self) -> &OfferFields {
        &self.0
    }
}

impl Offer {
    pub fn capacity(&self, name: &str) -> Option<f64> {
        self.capacity.get(name).map(|own| own.value.0).filter(|value| *value > 0.0)
    }

    /// The first taint that keeps claims away.
    pub fn taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.effect != "None")
    }
}

impl Claim {
    pub fn results(&self) -> impl Iterator<Item = &Allocated> {
        self.status.allocation.iter().flat_map(|allocation| &allocation.devices.results)
    }

    /// Each request's first choice.
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        let all = self.spec.devices.requests.iter();
        all.map(|own| own.exactly.as_deref().or(own.first_available.first()).unwrap_or(own))
    }

    /// Its pods, and the groups of pods that it is reserved for as a whole.
    pub fn pods(&self) -> Vec<Cow<'_, str>> {
        self.status.reserved_for.iter().map(|consumer| consumer.describe().into()).collect()
    }
}

impl Class {
    pub fn expressions(&self) -> impl Iterator<Item = &str> {
        self.spec.selectors.iter().map(|own| own.cel.expression.as_str())
    }
}
