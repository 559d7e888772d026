//! Finds which feature gates the API server has on.
//!
//! With a gate off, the server drops the gate's field and accepts the rest of the object. So a dry
//! run of an object with that field tells.

use futures::future::join_all;
use kube::Client;
use kube::api::PostParams;
use kube::core::Request;
use polydra_kubernetes::{ApiError, ApiVersion, Fault, list};
use serde_json::{Value, json};

/// The driver, class and domain of the probes' objects.
const PROBE: &str = "doctor.polydra.dev";

pub struct Gate {
    pub name: &'static str,
    /// The minor release that brought it.
    pub since: u64,
    /// What the cluster cannot do while it is off.
    pub loss: &'static str,
    /// The crash that turning it on would expose some releases' schedulers to.
    pub crash: Option<Fault>,
    field: Field,
}

/// The field that the server keeps only with a gate on.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
enum Field {
    Taints,
    AllowMultipleAllocations,
    SharedCounters,
    FirstAvailable,
    ExtendedResourceName,
}

const TAINTS: Gate = Gate {
    name: "DRADeviceTaints",
    since: 33,
    loss: "an unhealthy device is withdrawn, and no claim can tolerate it",
    crash: None,
    field: Field::Taints,
};
pub const CAPACITY: Gate = Gate {
    name: "DRAConsumableCapacity",
    since: 34,
    loss: "no device is shared by memory",
    crash: Some(Fault::CrashesOnSharedCount),
    field: Field::AllowMultipleAllocations,
};
pub const COUNTERS: Gate = Gate {
    name: "DRAPartitionableDevices",
    since: 33,
    loss: "there are no partitions on demand",
    crash: Some(Fault::CrashesOnAllWithCounters),
    field: Field::SharedCounters,
};
const SUBREQUESTS: Gate = Gate {
    name: "DRAPrioritizedList",
    since: 33,
    loss: "a request cannot fall back to another class",
    crash: None,
    field: Field::FirstAvailable,
};
pub const EXTENDED: Gate = Gate {
    name: "DRAExtendedResource",
    since: 34,
    loss: "pods that ask for an extended resource cannot run on DRA nodes",
    crash: None,
    field: Field::ExtendedResourceName,
};
const ALL: [&Gate; 5] = [&TAINTS, &CAPACITY, &COUNTERS, &SUBREQUESTS, &EXTENDED];

pub enum GateState {
    On,
    Off,
    /// The user may not make the dry run.
    Forbidden,
    /// The dry run failed in some other way.
    Unknown(ApiError),
}

/// Each gate with its state. It is empty for a cluster without DRA.
pub struct Gates(pub Vec<(&'static Gate, GateState)>);

impl Gates {
    pub async fn probe(client: &Client, dra_version: Option<&str>, namespace: &str) -> Self {
        let Some(api_version) = dra_version else { return Self(Vec::new()) };
        let states = ALL.map(|gate| async move {
            match gate.field.is_kept(client, api_version, namespace).await {
                Ok(true) => GateState::On,
                Ok(false) => GateState::Off,
                Err(ApiError::Refused { code: 403, .. }) => GateState::Forbidden,
                Err(error) => GateState::Unknown(error),
            }
        });
        Self(ALL.into_iter().zip(join_all(states).await).collect())
    }

    pub fn is_on(&self, gate: &Gate) -> bool {
        matches!(self.state(gate), Some(GateState::On))
    }

    pub fn may_be_on(&self, gate: &Gate) -> bool {
        !matches!(self.state(gate), None | Some(GateState::Off))
    }

    fn state(&self, gate: &Gate) -> Option<&GateState> {
        let Self(states) = self;
        states.iter().find(|(probed, _)| probed.name == gate.name).map(|(_, state)| state)
    }
}

impl Field {
    async fn is_kept(
        self,
        client: &Client,
        api_version: &str,
        namespace: &str,
    ) -> Result<bool, ApiError> {
        let (kind, path) = match self {
            Self::FirstAvailable => {
                ("ResourceClaim", list::path(api_version, Some(namespace), "resourceclaims"))
            }
            Self::ExtendedResourceName => {
                ("DeviceClass", list::path(api_version, None, "deviceclasses"))
            }
            _ => ("ResourceSlice", list::path(api_version, None, "resourceslices")),
        };
        let object = json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"generateName": "polydra-doctor-"},
            "spec": self.spec(api_version),
        });
        let dry_run = PostParams { dry_run: true, field_manager: None };
        let request = Request::new(path).create(&dry_run, serde_json::to_vec(&object)?);
        let answer = client.request::<Value>(request.map_err(kube::Error::BuildRequest)?).await;
        match answer.map_err(ApiError::from) {
            Ok(stored) => {
                let name: &str = self.into();
                Ok(stored.get("spec").is_some_and(|spec| spec.to_string().contains(name)))
            }
            // Once its subrequests are dropped, the request has no class, which is required.
            Err(ApiError::Refused { code: 422, message })
                if self == Self::FirstAvailable && message.contains("Required value") =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// The smallest valid spec that has this field.
    fn spec(self, api_version: &str) -> Value {
        let name: &str = self.into();
        let slice = |list: &str, item| {
            let pool = json!({"name": "doctor", "generation": 1, "resourceSliceCount": 1});
            json!({"driver": PROBE, "allNodes": true, "pool": pool, list: [item]})
        };
        let version = ApiVersion::NEWEST_FIRST
            .into_iter()
            .find(|version| version.with_group() == api_version);
        let device = |value: Value| match version.and_then(ApiVersion::device_fields_key) {
            Some(key) => slice("devices", json!({"name": "probe", key: {name: value}})),
            None => slice("devices", json!({"name": "probe", name: value})),
        };
        match self {
            Self::Taints => {
                device(json!([{"key": format!("{PROBE}/probe"), "effect": "NoSchedule"}]))
            }
            Self::AllowMultipleAllocations => device(true.into()),
            Self::SharedCounters => {
                slice(name, json!({"name": "probe", "counters": {"probe": {"value": "1"}}}))
            }
            Self::FirstAvailable => json!({"devices": {"requests": [
                {"name": "probe", name: [{"name": "probe", "deviceClassName": PROBE}]},
            ]}}),
            Self::ExtendedResourceName => json!({name: format!("{PROBE}/probe")}),
        }
    }
}
