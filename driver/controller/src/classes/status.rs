//! Writes a class's status when it would differ.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use polydra_api::classes::{AcceleratorClass, Spec, Stage, Status};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::generate::{Outcome, Outcomes};
use super::{RETRY, code, message};
use crate::cluster::Cluster;
use crate::fleet::Kinds;

/// However fast claims come and go, a status is written no more often than this.
const PAUSE: Duration = Duration::from_secs(1);
const MOST_PROBLEMS: usize = 5;

pub async fn run(mut cluster: Cluster, mut outcomes: watch::Receiver<Outcomes>) {
    let api = Api::<AcceleratorClass>::all(cluster.client.clone());
    let mut fleet = cluster.fleet.subscribe();
    loop {
        let changes = changes(
            cluster.classes.borrow_and_update().as_ref(),
            fleet.borrow_and_update().kinds(),
            &outcomes.borrow_and_update(),
        );
        let mut is_done = true;
        for (name, patch) in changes.into_iter().flatten() {
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            match timeout(RETRY, api.patch_status(&name, &params, &patch)).await {
                Ok(Ok(_)) => continue,
                Ok(Err(error)) if matches!(code(&error), Some(404 | 409)) => {}
                Ok(Err(error)) => {
                    tracing::warn!(name, "cannot write a status: {}", message(&error))
                }
                Err(_) => tracing::warn!(name, "cannot write a status: no answer"),
            }
            is_done = false;
        }
        sleep(PAUSE).await;
        tokio::select! {
            _ = cluster.classes.changed() => {}
            _ = fleet.changed() => {}
            _ = outcomes.changed() => {}
            () = sleep(RETRY), if !is_done => {}
        }
    }
}

/// Each class's name and patch. `None` until everything has been listed.
fn changes(
    classes: Option<&BTreeMap<String, AcceleratorClass>>,
    fleet: Option<&Kinds>,
    outcomes: &Outcomes,
) -> Option<Vec<(String, serde_json::Value)>> {
    let fleet = fleet?;
    let change = |(name, class): (&String, &AcceleratorClass)| {
        let outcome = outcomes.get(name).filter(|outcome| outcome.is_about(class))?;
        let status = status(class, outcome, fleet, Timestamp::now());
        let patch =
            json!({"metadata": {"resourceVersion": class.resource_version()}, "status": status});
        (class.status != Some(status)).then(|| (name.clone(), patch))
    };
    Some(classes?.iter().filter_map(change).collect())
}

pub fn status(
    class: &AcceleratorClass,
    outcome: &Outcome,
    fleet: &Kinds,
    now: Timestamp,
) -> Status {
    let (devices, implementations) = fleet.count(&class.spec);
    let ready = match outcome.problems.first() {
        // The CRD refuses an empty spec, so this is one that we could not read.
        _ if class.spec == Spec::default() => {
            (false, "Unreadable", "it matches nothing: the spec needs a newer controller".into())
        }
        None => (true, "Generated", "its DeviceClasses are up to date".into()),
        Some((reason, _)) => {
            let texts = outcome.problems.iter().take(MOST_PROBLEMS).map(|(_, text)| text.as_str());
            (false, *reason, texts.collect::<Vec<_>>().join("; "))
        }
    };
    let has_validated = class.spec.any_implementation
        || implementations.iter().any(|own| own.stage == Stage::Validated);
    let available = match devices.matching {
        1.. => (true, "DevicesMatch", "validated devices match".into()),
        0 if has_validated => (false, "NoDevices", "no published device matches".into()),
        0 => (false, "NoneValidated", "it matches nothing: no implementation is validated".into()),
    };
    let condition = |(kind, (holds, reason, message)): (&str, (bool, &str, String))| {
        let status = if holds { "True" } else { "False" };
        let mut before = class.status.iter().flat_map(|status| &status.conditions);
        let same = before.find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: class.metadata.generation,
            last_transition_time: same.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    Status {
        observed_generation: class.metadata.generation.unwrap_or_default(),
        conditions: [("Ready", ready), ("Available", available)].map(condition).into(),
        devices,
        implementations,
    }
}
