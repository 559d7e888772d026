//! ResourceClaims and their templates.
//!
//! A claim carries two kinds of free-form JSON: each driver's `data` in its status, and the opaque
//! `parameters` of its configs. Both are skipped unless the reader asks for them with a type
//! parameter. A list or a watch must never ask for the parameters: any tenant can nest them deeper
//! than the parser goes, and that one claim would then fail the list for everyone.

use k8s_openapi::api::core::v1::{NodeSelector, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::class::DeviceSelector;
use super::metadata::{HasMetadata, Metadata};
use super::quantities::QuantityTexts;
use crate::reference::PodReference;
use crate::slim;

/// Stands for free-form JSON that the reader does not need. It skips JSON of any depth.
pub type Skipped = IgnoredAny;

slim! {
    /// A request for devices, and what the scheduler has allocated for it.
    ///
    /// `Data` is the type of each driver's `data` in the status, and `Parameters` that of the
    /// allocation's opaque parameters. Each is [`Skipped`] or `serde_json::Value`.
    #[serde(bound = "Data: Default + Deserialize<'de>, Parameters: Default + Deserialize<'de>")]
    struct ResourceClaim<Data = Skipped, Parameters = Skipped> {
        /// The claim's metadata.
        metadata: Metadata,
        /// What it asks for.
        spec: ClaimSpec,
        /// What it has been given.
        status: ClaimStatus<Data, Parameters>,
    }

    /// What Kubernetes makes a claim from for each pod.
    struct ResourceClaimTemplate {
        /// The template's metadata.
        metadata: Metadata,
        /// The claim to make.
        spec: TemplateSpec,
    }

    /// A ResourceClaimTemplate's `spec`.
    struct TemplateSpec {
        /// The spec of each claim.
        spec: ClaimSpec,
    }

    /// A ResourceClaim's `spec`.
    struct ClaimSpec {
        /// The devices that it asks for.
        devices: DeviceClaim,
    }

    /// A claim's `spec.devices`, without its configs.
    struct DeviceClaim {
        /// All of them must be satisfied.
        requests: Vec<Request>,
        /// What must hold between the devices.
        constraints: Vec<Constraint>,
    }

    /// A request, a subrequest, or the content of a request's `exactly`. Use [`Request::choices`]
    /// to reach the fields from `device_class_name` on, since their place depends on the version.
    struct Request {
        /// Unique within the claim, or among a request's subrequests. Empty under `exactly`.
        name: String,
        /// Where v1 and v1beta2 have the fields of a request that has no subrequests.
        exactly: Option<Box<Request>>,
        /// The subrequests. The scheduler uses the first that it can satisfy.
        first_available: Vec<Request>,
        /// The DeviceClass that the devices must be in.
        device_class_name: String,
        /// What the devices must match, beyond the class's selectors.
        selectors: Vec<DeviceSelector>,
        /// `ExactCount` or `All`. Empty means `ExactCount`.
        allocation_mode: String,
        /// How many devices it asks for. Zero means that it does not say, which asks for one.
        count: usize,
        /// Whether it asks to monitor devices, without taking them from other claims.
        admin_access: bool,
        /// The device taints that it accepts.
        tolerations: Vec<Toleration>,
        /// How much it needs of each device.
        capacity: CapacityRequests,
        /// Only whether there are any is read, since Polydra does not model them.
        derived_attributes: Vec<IgnoredAny>,
    }

    /// A request's `capacity`.
    struct CapacityRequests {
        /// The amount of each capacity.
        requests: QuantityTexts,
    }

    /// A condition between a claim's devices.
    struct Constraint {
        /// The requests that it applies to. Empty means all.
        requests: Vec<String>,
        /// An attribute whose value the devices must share.
        match_attribute: Option<String>,
        /// An attribute whose value must differ between the devices.
        distinct_attribute: Option<String>,
    }

    /// A ResourceClaim's `status`.
    #[serde(bound = "Data: Default + Deserialize<'de>, Parameters: Default + Deserialize<'de>")]
    struct ClaimStatus<Data = Skipped, Parameters = Skipped> {
        /// `None` until the scheduler has allocated the claim, and after its last pod has ended.
        allocation: Option<Allocation<Parameters>>,
        /// Who may use the claim now.
        reserved_for: Vec<Consumer>,
        /// What drivers report of its devices.
        devices: Vec<DeviceStatus<Data>>,
    }

    /// What the scheduler has given a claim.
    #[serde(bound = "Parameters: Default + Deserialize<'de>")]
    struct Allocation<Parameters = Skipped> {
        /// The devices and their configs.
        devices: AllocatedDevices<Parameters>,
        /// The nodes that can use the devices. `None` means every node.
        node_selector: Option<NodeSelector>,
    }

    /// An allocation's `devices`.
    #[serde(bound = "Parameters: Default + Deserialize<'de>")]
    struct AllocatedDevices<Parameters = Skipped> {
        /// One entry for each device or share, of every driver.
        results: Vec<AllocatedDevice>,
        /// The configs of the claim and of its DeviceClasses, as they were at the allocation.
        config: Vec<AllocationConfig<Parameters>>,
    }

    /// One device, or one share of a device, that a claim has been given.
    struct AllocatedDevice {
        /// The request that it satisfies, as `REQUEST` or `REQUEST/SUBREQUEST`.
        request: String,
        /// The name of its DRA driver.
        driver: String,
        /// The name of its pool.
        pool: String,
        /// Its name in the pool.
        device: String,
        /// Whether the claim only monitors the device, which others may then have too.
        admin_access: bool,
        /// Tells this share from the device's others. `None` unless the device allows several.
        #[serde(rename = "shareID")]
        share_id: Option<String>,
        /// How much a share takes of each capacity.
        consumed_capacity: QuantityTexts,
        /// A copy of its request's tolerations, which the 1.34 scheduler leaves out.
        /// [`ResourceApi::get_claim`](crate::ResourceApi::get_claim) fills it in.
        tolerations: Vec<Toleration>,
        /// The conditions that must all be true before the scheduler binds a pod with the claim.
        binding_conditions: Vec<String>,
        /// If any of these conditions is true, the scheduler gives the allocation up.
        binding_failure_conditions: Vec<String>,
    }

    /// One config of an allocation.
    #[serde(bound = "Parameters: Default + Deserialize<'de>")]
    struct AllocationConfig<Parameters = Skipped> {
        /// `FromClass` or `FromClaim`.
        source: String,
        /// The requests and subrequests that it applies to. Empty means all.
        requests: Vec<String>,
        /// `None` for a kind of config that is newer than this code.
        opaque: Option<OpaqueConfig<Parameters>>,
    }

    /// A config that only its driver understands.
    #[serde(bound = "Parameters: Default + Deserialize<'de>")]
    struct OpaqueConfig<Parameters = Skipped> {
        /// The name of the DRA driver that it is for.
        driver: String,
        /// The config itself.
        parameters: Parameters,
    }

    /// An entry of a claim's `status.reservedFor`.
    struct Consumer {
        /// `pods`, or the resource of a group of pods, such as `podgroups`.
        resource: String,
        /// Its name, in the claim's namespace.
        name: String,
        /// Its UID.
        uid: String,
    }

    /// An entry of a claim's `status.devices`.
    #[serde(bound = "Data: Default + Deserialize<'de>")]
    struct DeviceStatus<Data = Skipped> {
        /// The name of the DRA driver that wrote it.
        driver: String,
        /// The name of the device's pool.
        pool: String,
        /// The device's name in the pool.
        device: String,
        /// What the driver says of the device. Our agent says it once it has prepared the device.
        data: Option<Data>,
        /// How far the driver has come with the device.
        conditions: Vec<DeviceCondition>,
    }

    /// An entry of a device status's `conditions`.
    struct DeviceCondition {
        /// What a device's binding conditions call it.
        r#type: String,
        /// `True`, `False` or `Unknown`.
        status: String,
        /// The driver's explanation.
        message: String,
    }
}

impl<Data, Parameters> HasMetadata for ResourceClaim<Data, Parameters> {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl<Data, Parameters> ResourceClaim<Data, Parameters> {
    /// Whether the scheduler has allocated it.
    pub fn is_allocated(&self) -> bool {
        self.status.allocation.is_some()
    }

    /// Whether any pod or group of pods may use it now.
    pub fn is_reserved(&self) -> bool {
        !self.status.reserved_for.is_empty()
    }

    /// Its allocated devices, of every driver. Empty unless it is allocated.
    pub fn results(&self) -> &[AllocatedDevice] {
        self.status.results()
    }

    /// The devices of one pool that it keeps from other claims, so not those with admin access.
    pub fn devices_in(&self, pool: &str) -> impl Iterator<Item = &AllocatedDevice> {
        self.results().iter().filter(move |result| result.pool == pool && !result.admin_access)
    }

    /// The UIDs of the pods that it is reserved for, sorted.
    pub fn pod_uids(&self) -> Vec<String> {
        let pods = self.status.reserved_for.iter().filter(|consumer| consumer.is_pod());
        let mut uids = Vec::from_iter(pods.map(|pod| pod.uid.clone()));
        uids.sort();
        uids
    }

    /// The pods that it is reserved for.
    pub fn pods(&self) -> impl Iterator<Item = PodReference> {
        let pods = self.status.reserved_for.iter().filter(|consumer| consumer.is_pod());
        pods.map(|pod| PodReference {
            namespace: self.metadata.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
        })
    }

    /// What its pod calls it, or `None` unless it was made from a template.
    pub fn pod_claim_name(&self) -> Option<&str> {
        self.metadata.annotations.get("resource.kubernetes.io/pod-claim-name").map(String::as_str)
    }

    /// Gives each result that has no tolerations those of its request.
    pub(crate) fn copy_tolerations_to_results(&mut self) {
        let allocation = self.status.allocation.iter_mut();
        let results = allocation.flat_map(|allocation| &mut allocation.devices.results);
        for result in results.filter(|result| result.tolerations.is_empty()) {
            if let Some(request) = self.spec.request_of(result) {
                result.tolerations = request.tolerations.clone();
            }
        }
    }
}

impl ClaimSpec {
    /// The [choices](Request::choices) of all its requests.
    pub fn choices(&self) -> impl Iterator<Item = (String, &Request)> {
        self.devices.requests.iter().flat_map(Request::choices)
    }

    /// The request or subrequest that a device was allocated for.
    pub fn request_of(&self, result: &AllocatedDevice) -> Option<&Request> {
        self.choices().find(|(name, _)| *name == result.request).map(|(_, request)| request)
    }
}

impl Request {
    /// Each way to satisfy the request, in order of preference, after the name that a result of
    /// it would have. A request without subrequests has one choice.
    pub fn choices(&self) -> Vec<(String, &Self)> {
        if self.first_available.is_empty() {
            return vec![(self.name.clone(), self.first_choice())];
        }
        let name = |subrequest: &Self| format!("{}/{}", self.name, subrequest.name);
        self.first_available.iter().map(|subrequest| (name(subrequest), subrequest)).collect()
    }

    /// The first of its [choices](Self::choices).
    pub fn first_choice(&self) -> &Self {
        self.first_available.first().or(self.exactly.as_deref()).unwrap_or(self)
    }
}

impl<Data, Parameters> ClaimStatus<Data, Parameters> {
    /// The allocated devices, of every driver. Empty unless the claim is allocated.
    pub fn results(&self) -> &[AllocatedDevice] {
        self.allocation.as_ref().map_or(&[], |allocation| &allocation.devices.results)
    }

    /// What its driver has reported of an allocated device, if anything.
    pub fn of_device(&self, result: &AllocatedDevice) -> Option<&DeviceStatus<Data>> {
        self.devices.iter().find(|status| {
            (&status.driver, &status.pool, &status.device)
                == (&result.driver, &result.pool, &result.device)
        })
    }
}

impl AllocatedDevice {
    /// The name of its request without the subrequest, which is the name that the kubelet knows.
    pub fn parent_request(&self) -> &str {
        self.request.split_once('/').map_or(&self.request, |(parent, _)| parent)
    }
}

impl Consumer {
    /// Whether it is a single pod, and not a group of them.
    pub fn is_pod(&self) -> bool {
        self.resource == "pods"
    }

    /// A pod's name, or the resource and name of a group of pods, such as `podgroups/train`.
    pub fn describe(&self) -> String {
        match self.resource.as_str() {
            "" | "pods" => self.name.clone(),
            resource => format!("{resource}/{}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::{ObjectList, WatchEvent};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_result_gets_the_tolerations_of_its_request_in_any_form() {
        let tolerating = |name, key| json!({"name": name, "tolerations": [{"key": key}]});
        let requests = json!([
            {"name": "v1", "exactly": {"tolerations": [{"key": "a"}]}},
            tolerating("v1beta1", "b"),
            {"name": "list", "firstAvailable": [tolerating("x", "x"), tolerating("y", "c")]},
        ]);
        let results = json!([
            {"request": "v1"},
            {"request": "v1beta1"},
            {"request": "list/y"},
            {"request": "v1", "tolerations": [{"key": "copied"}]},
        ]);
        let claim = json!({
            "spec": {"devices": {"requests": requests}},
            "status": {"allocation": {"devices": {"results": results}}},
        });
        let mut claim: ResourceClaim = serde_json::from_value(claim).unwrap();
        claim.copy_tolerations_to_results();
        let keys = claim.results().iter().flat_map(|result| &result.tolerations[0].key);
        assert_eq!(Vec::from_iter(keys), ["a", "b", "c", "copied"]);
    }

    #[test]
    fn parameters_of_any_depth_hide_neither_a_list_nor_an_event() {
        let config = json!([{"opaque": {"parameters": {"a": "DEEP"}}}]);
        let claim = json!({
            "spec": {"devices": {"config": config}},
            "status": {"allocation": {"devices": {"config": config, "results": [{}]}}},
        });
        let claim = claim.to_string().replace("\"DEEP\"", &("[".repeat(2000) + &"]".repeat(2000)));
        let list = format!(r#"{{"metadata": {{}}, "items": [{claim}]}}"#);
        let list: ObjectList<ResourceClaim> = serde_json::from_str(&list).unwrap();
        assert_eq!(list.iter().flat_map(ResourceClaim::results).count(), 1);
        let event = format!(r#"{{"type": "ADDED", "object": {claim}}}"#);
        let event: WatchEvent<ResourceClaim> = serde_json::from_str(&event).unwrap();
        assert!(matches!(event, WatchEvent::Added(claim) if claim.is_allocated()));
    }
}
