//! Which feature gates the API server has on. With one off it drops the gate's field and accepts the
//! rest, so a dry run of an object with that field tells.

use futures::future::join_all;
use kube::api::PostParams;
use kube::core::Request;
use polydra_slices::{ApiError, Fault};
use serde_json::{Value, json};

use super::{Check, Facts, Finding, Status, release};
use crate::cluster::path;
use crate::fleet::read::Reader;

const NAME: &str = "doctor.polydra.dev";

pub struct Gate {
    name: &'static str,
    /// The minor release that brought it.
    since: u64,
    kind: &'static str,
    /// The field that it keeps.
    field: &'static str,
    /// What its being off means.
    loss: &'static str,
    /// The crash that turning it on would open some releases' schedulers to.
    crash: Option<Fault>,
}

pub const TAINTS: Gate = Gate {
    name: "DRADeviceTaints",
    since: 33,
    kind: "ResourceSlice",
    field: "taints",
    loss: "an unhealthy device is withdrawn, and no claim can tolerate it",
    crash: None,
};
pub const CAPACITY: Gate = Gate {
    name: "DRAConsumableCapacity",
    since: 34,
    kind: "ResourceSlice",
    field: "allowMultipleAllocations",
    loss: "no device is shared by memory",
    crash: Some(Fault::CrashesOnSharedCount),
};
pub const COUNTERS: Gate = Gate {
    name: "DRAPartitionableDevices",
    since: 33,
    kind: "ResourceSlice",
    field: "sharedCounters",
    loss: "there are no partitions on demand",
    crash: Some(Fault::CrashesOnAllWithCounters),
};
pub const ALTERNATIVES: Gate = Gate {
    name: "DRAPrioritizedList",
    since: 33,
    kind: "ResourceClaim",
    field: "firstAvailable",
    loss: "a request cannot fall back to another class",
    crash: None,
};
pub const EXTENDED: Gate = Gate {
    name: "DRAExtendedResource",
    since: 34,
    kind: "DeviceClass",
    field: "extendedResourceName",
    loss: "pods that ask for an extended resource cannot run on DRA nodes",
    crash: None,
};
const ALL: [&Gate; 5] = [&TAINTS, &CAPACITY, &COUNTERS, &ALTERNATIVES, &EXTENDED];

/// Each with whether it is on, or why that is not known.
pub struct Gates(Vec<(&'static Gate, Result<bool, ApiError>)>);

impl Gates {
    pub fn is_on(&self, gate: &Gate) -> bool {
        self.0.iter().any(|(probed, is_on)| probed.name == gate.name && matches!(is_on, Ok(true)))
    }

    pub fn may_be_on(&self, gate: &Gate) -> bool {
        self.0.iter().any(|(own, is_on)| own.name == gate.name && !matches!(is_on, Ok(false)))
    }
}

pub async fn probe(reader: &Reader<'_>, api: Option<&str>) -> Gates {
    let Some(api) = api else { return Gates(Vec::new()) };
    Gates(ALL.into_iter().zip(join_all(ALL.map(|gate| gate.is_on(reader, api))).await).collect())
}

impl Gate {
    async fn is_on(&self, reader: &Reader<'_>, api: &str) -> Result<bool, ApiError> {
        let path = match self.kind {
            "ResourceClaim" => path(api, Some(reader.home), "resourceclaims"),
            "DeviceClass" => path(api, None, "deviceclasses"),
            _ => path(api, None, "resourceslices"),
        };
        let metadata = json!({"generateName": "polydra-doctor-"});
        let object = json!({"apiVersion": api, "kind": self.kind, "metadata": metadata, "spec": self.spec(api)});
        let dry_run = PostParams { dry_run: true, field_manager: None };
        let request = Request::new(path).create(&dry_run, serde_json::to_vec(&object)?);
        let answer =
            reader.client.request::<Value>(request.map_err(kube::Error::BuildRequest)?).await;
        match answer.map_err(ApiError::from) {
            Ok(stored) => {
                Ok(stored.get("spec").is_some_and(|own| own.to_string().contains(self.field)))
            }
            // Without its alternatives, the request is one with no class.
            Err(ApiError::Refused { code: 422, message })
                if self.kind == "ResourceClaim" && message.contains("Required value") =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn spec(&self, api: &str) -> Value {
        let slice = |field: &str, value| {
            let pool = json!({"name": "doctor", "generation": 1, "resourceSliceCount": 1});
            json!({"driver": NAME, "allNodes": true, "pool": pool, field: [value]})
        };
        let device = |value: Value| match api.ends_with("/v1beta1") {
            true => slice("devices", json!({"name": "probe", "basic": {self.field: value}})),
            false => slice("devices", json!({"name": "probe", self.field: value})),
        };
        match self.field {
            "taints" => device(json!([{"key": format!("{NAME}/probe"), "effect": "NoSchedule"}])),
            "allowMultipleAllocations" => device(true.into()),
            "sharedCounters" => {
                slice(self.field, json!({"name": "probe", "counters": {"probe": {"value": "1"}}}))
            }
            "firstAvailable" => json!({"devices": {"requests": [
                {"name": "probe", self.field: [{"name": "probe", "deviceClassName": NAME}]},
            ]}}),
            _ => json!({self.field: format!("{NAME}/probe")}),
        }
    }
}

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, gates) = (Check::new("gates"), &facts.gates.0);
    let named = |is_it: fn(&Result<bool, ApiError>) -> bool| {
        gates.iter().filter(move |(_, own)| is_it(own)).map(|(gate, _)| gate.name)
    };
    let on: Vec<_> = named(|own| matches!(own, Ok(true))).collect();
    if !on.is_empty() {
        check.add(Status::Ok, format!("the API server has on {}", on.join(", ")), "");
    }
    for (gate @ Gate { name, since, loss, .. }, answer) in gates {
        let turn_on = format!(
            "set --feature-gates={name}=true on the API server, scheduler, controller manager and \
             kubelets"
        );
        let upgrade = "upgrade to 1.36.2 or later, which has it on";
        let fix = match (gate.crash, release(facts.version).1 < gate.since) {
            (Some(crash), _) if facts.scheduler_has(crash) => {
                format!(
                    "{upgrade}; leave it off until then, since with it one claim can crash this \
                     release's scheduler"
                )
            }
            (Some(_), true) => upgrade.into(),
            (None, true) => format!("upgrade to 1.{since} or later, and {turn_on}"),
            (_, false) => turn_on,
        };
        match answer {
            Ok(false) => check.add(Status::Info, format!("{name} is off, so {loss}"), fix),
            Ok(true) | Err(ApiError::Refused { code: 403, .. }) => {}
            Err(error) => check.add(
                Status::Unknown,
                format!("the dry run for {name} failed: {error}"),
                "look for the gate in kubectl get --raw /metrics, under kubernetes_feature_enabled",
            ),
        }
    }
    check.add_for(
        named(|own| matches!(own, Err(ApiError::Refused { code: 403, .. }))),
        Status::Unknown,
        "you may not make the dry runs that show these gates",
        "run this as someone who may create resourceslices, resourceclaims and deviceclasses; \
         nothing is stored",
    );
    check.1
}
