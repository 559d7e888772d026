//! The resource, and what an admin writes in it.
//!
//! An unknown field is an error, because ignoring a limit would widen the class. The API server
//! refuses bad values, by the schemas and rules of [`validation`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;
use polydra_model::{Interconnect, Kind, Precision};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::Acceptance;
use super::stage::Stage;
use super::status::Status;
use super::validation;
use crate::enforcement::Enforceable;
use crate::schema;

/// The capabilities of the class, and the hardware that is trusted to give them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "polydra.dev",
    version = "v1beta1",
    kind = "AcceleratorClass",
    shortname = "accclass",
    status = "Status",
    derive = "Default",
    derive = "PartialEq",
    doc = "What a workload needs of an accelerator, and which hardware is trusted to give it.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(name = "Matching", type_ = "integer", json_path = ".status.matching"),
    printcolumn(name = "Free", type_ = "integer", json_path = ".status.free"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.status=="False")].message"#
    )
)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = validation::spec_rules()))]
#[schemars(transform = schema::without_rust_details)]
pub struct Spec {
    /// What every device of the class has. A value of false never demands that something is absent.
    pub capabilities: Capabilities,
    /// The hardware that the class takes. A device belongs to the first implementation that matches
    /// it, whatever that one's stage.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend(
        "maxItems" = validation::MAX_IMPLEMENTATIONS,
        "x-kubernetes-validations" = validation::implementation_list_rules()
    ))]
    pub implementations: Vec<Implementation>,
    /// Every device with the capabilities counts as validated. A class cannot have both this and
    /// implementations.
    #[serde(skip_serializing_if = "Not::not")]
    pub any_implementation: bool,
    /// Which implementation a job gets if several have room for it: the first that is listed
    /// (order, which is the default), or the one with the lowest pricePerHour (price).
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::preference")]
    pub prefer: Option<Preference>,
    /// A pod is evicted when a device that it has through this class fails, so that its job can
    /// restart elsewhere.
    #[serde(skip_serializing_if = "Not::not")]
    pub evict_on_fault: bool,
    /// What a run of `polydra accept` must reach to pass. Without it, each figure must be within 10
    /// percent of the baseline's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acceptance: Option<Acceptance>,
}

/// The order in which a job is offered a class's implementations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preference {
    /// As the class lists them.
    Order,
    /// From the cheapest. Those without a price come last.
    Price,
}

impl Spec {
    /// The implementation of this name, if the class has one.
    pub fn implementation(&self, name: &str) -> Option<&Implementation> {
        self.implementations.iter().find(|implementation| implementation.name == name)
    }

    /// The implementations in the order in which a job is offered them.
    pub fn preferred(&self) -> Vec<&Implementation> {
        let mut implementations = Vec::from_iter(&self.implementations);
        if self.prefer == Some(Preference::Price) {
            let price = |of: &Implementation| of.price_per_hour.unwrap_or(f64::INFINITY);
            implementations.sort_by(|left, right| price(left).total_cmp(&price(right)));
        }
        implementations
    }
}

/// What every device of a class has. `false` never demands that something is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = validation::capabilities_rules()))]
pub struct Capabilities {
    /// The device is sold with at least this much memory.
    #[serde(rename = "minMemoryGiB", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::gibibytes")]
    pub min_memory_gib: Option<u32>,
    /// The device accelerates all of these number formats.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "validation::precisions")]
    pub precision: Vec<Precision>,
    /// The device has an interconnect other than pcie or none.
    #[serde(skip_serializing_if = "Not::not")]
    pub high_speed_collective: bool,
    /// The device has one of these interconnects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "validation::interconnects")]
    pub interconnect: Vec<Interconnect>,
    /// An RDMA NIC is close to the device.
    #[serde(skip_serializing_if = "Not::not")]
    pub rdma: bool,
    /// The device's memory is error-corrected.
    #[serde(skip_serializing_if = "Not::not")]
    pub ecc: bool,
    /// The device may be a partition of a larger one.
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_partitions: bool,
    /// Other claims may use the device at the same time.
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_shared: bool,
    /// If the device is shared, its driver holds every share to its part of these. A device that is
    /// not shared always qualifies.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(schema_with = "validation::enforceables")]
    pub enforced: BTreeSet<Enforceable>,
    /// The device is a partition of a larger one.
    #[serde(skip_serializing_if = "Not::not")]
    pub require_partition: bool,
    /// The device is one that several claims can use at the same time.
    #[serde(skip_serializing_if = "Not::not")]
    pub require_shared: bool,
    /// What a pod that asks for the class requests of its node for each device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_per_device: Option<HostPerDevice>,
}

/// What a pod requests of its node for each device. These amounts select no device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostPerDevice {
    /// The request for cpu.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::quantity")]
    pub cpu: Option<Quantity>,
    /// The request for memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::quantity")]
    pub memory: Option<Quantity>,
    /// The request for ephemeral-storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::quantity")]
    pub storage: Option<Quantity>,
}

/// One kind of hardware. A device matches if it is within every limit that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(extend(
    "required" = ["name", "stage"],
    "x-kubernetes-validations" = validation::implementation_rules()
))]
pub struct Implementation {
    /// The name that ends the implementation's own DeviceClass, CLASS.impl.NAME.
    #[schemars(schema_with = "validation::dns_label")]
    pub name: String,
    /// Who gets its devices: claims that name it (canary), any claim (validated) or none (retired).
    pub stage: Stage,
    /// The only namespaces that may use the implementation while it is a canary.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "validation::namespaces")]
    pub namespaces: Vec<String>,
    /// The device's vendor attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::attribute")]
    pub vendor: Option<String>,
    /// The device's kind attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::kind")]
    pub kind: Option<Kind>,
    /// The device's model attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::attribute")]
    pub model: Option<String>,
    /// The device's architecture attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::attribute")]
    pub architecture: Option<String>,
    /// The device's runtime attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::dns_label")]
    pub runtime: Option<String>,
    /// The device is sold with at least this much memory.
    #[serde(rename = "minMemoryGiB", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::gibibytes")]
    pub min_memory_gib: Option<u32>,
    /// The device is sold with at most this much memory.
    #[serde(rename = "maxMemoryGiB", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::gibibytes")]
    pub max_memory_gib: Option<u32>,
    /// The device's interconnect attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::interconnect")]
    pub interconnect: Option<Interconnect>,
    /// The range of the device's driver version, which includes min and excludes below. Quote them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<DriverRange>,
    /// The name of the validated stack, from the node config, that the device must be in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub stack: Option<String>,
    /// What a pod that is placed on this implementation gets added to its tolerations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "validation::tolerations")]
    pub tolerations: Vec<Toleration>,
    /// Variables for the containers that are placed on this implementation, unless the pod sets
    /// them itself.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "validation::variables")]
    pub env: BTreeMap<String, String>,
    /// What one device costs for an hour, in a currency that the class's implementations share.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::price")]
    pub price_per_hour: Option<f64>,
}

/// A range of driver versions. Each end has one to three numbers, and missing ones count as 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend(
    "minProperties" = 1,
    "x-kubernetes-validations" = validation::driver_range_rules()
))]
pub struct DriverRange {
    /// The lowest version in the range.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::version")]
    pub min: Option<String>,
    /// The lowest version above the range.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::version")]
    pub below: Option<String>,
}
