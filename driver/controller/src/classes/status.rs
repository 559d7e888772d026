//! Writes a class's status when it would differ.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use polydra_classes::{AcceleratorClass, Spec, Stage, Status};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::count::{Fleet, Held};
use super::generate::{Outcome, Outcomes};
use super::{RETRY, code, message};
use crate::cluster::Cluster;
use crate::store::Store;

/// However fast claims come and go, counting waits this long and takes a tenth of the time at most.
const PAUSE: Duration = Duration::from_secs(1);
const MOST_PROBLEMS: usize = 5;

pub async fn run(
    mut cluster: Cluster,
    mut held: Store<Held>,
    mut outcomes: watch::Receiver<Outcomes>,
) {
    let api = Api::<AcceleratorClass>::all(cluster.client.clone());
    loop {
        let started = Instant::now();
        let changes = changes(&mut cluster, &mut held, &outcomes.borrow_and_update());
        let (pause, mut is_done) = (PAUSE.max(started.elapsed() * 9), true);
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
        sleep(pause).await;
        tokio::select! {
            _ = cluster.classes.changed() => {}
            _ = cluster.slices.changed() => {}
            _ = held.changed() => {}
            _ = outcomes.changed() => {}
            () = sleep(RETRY), if !is_done => {}
        }
    }
}

/// Each class's name and patch. `None` until everything has been listed.
fn changes(
    cluster: &mut Cluster,
    held: &mut Store<Held>,
    outcomes: &Outcomes,
) -> Option<Vec<(String, serde_json::Value)>> {
    let classes = cluster.classes.borrow_and_update();
    let (slices, held) = (cluster.slices.borrow_and_update(), held.borrow_and_update());
    let fleet = Fleet::new(slices.as_ref()?, held.as_ref()?);
    let change = |(name, class): (&String, &AcceleratorClass)| {
        let outcome = outcomes.get(name).filter(|outcome| outcome.is_about(class))?;
        let status = status(class, outcome, &fleet, Timestamp::now());
        let patch =
            json!({"metadata": {"resourceVersion": class.resource_version()}, "status": status});
        (class.status != Some(status)).then(|| (name.clone(), patch))
    };
    Some(classes.as_ref()?.iter().filter_map(change).collect())
}

pub fn status(
    class: &AcceleratorClass,
    outcome: &Outcome,
    fleet: &Fleet,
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
