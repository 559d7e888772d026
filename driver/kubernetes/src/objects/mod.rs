//! One slim type for each kind of object that Polydra reads.
//!
//! Each type reads every version of its kind, and has only the fields that some part of Polydra
//! uses. A string or a list that the object lacks is empty. To use another field, add it here.
//!
//! These types are for reading. Code that writes an object, or that needs most of one, such as a
//! pod's volumes and environment, uses the full type from `k8s_openapi`.

mod attributes;
mod binding;
mod claim;
mod class;
mod full_pod;
mod metadata;
mod node;
mod pod;
mod quantities;
mod slice;
mod taint;

pub use attributes::{Attributes, BUS_ID, NUMA_NODE, PCIE_ROOT, Scalar};
pub use binding::Binding;
pub use claim::{
    AllocatedDevice, AllocatedDevices, Allocation, AllocationConfig, CapacityRequests, ClaimSpec,
    ClaimStatus, Constraint, Consumer, DeviceClaim, DeviceCondition, DeviceStatus, OpaqueConfig,
    Request, ResourceClaim, ResourceClaimTemplate, Skipped, TemplateSpec,
};
pub use class::{CelExpression, DeviceClass, DeviceClassSpec, DeviceSelector};
pub use metadata::{Condition, HasMetadata, Metadata, OwnerReference};
pub use node::{Node, NodeInfo, NodeSpec, NodeStatus};
pub use pod::{
    CLASS_RESOURCE_PREFIX, ClaimReference, ClaimUse, Container, ContainerPort, ContainerRun,
    ContainerState, ContainerStatus, ExtendedResourceClaim, Pod, PodSpec, PodStatus,
    RequestMapping, Resources, SchedulingGate, UNFINISHED_PODS, is_final_phase,
};
pub use quantities::{HostRequests, Quantities, QuantityTexts};
pub use slice::{
    Capacity, CounterSet, Device, Pool, RequestPolicy, ResourceSlice, SliceSpec, ValidRange,
    current_slices, newest_generation,
};
pub use taint::{DeviceTaintRule, Taint, TaintRuleSelector, TaintRuleSpec};
