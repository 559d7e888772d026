//! Keeps each class's status current: its conditions, and how many devices it has.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryFutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use polydra_api::classes::{AcceleratorClass, Spec, Stage, Status};
use polydra_kubernetes::ApiError;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::failure::{RETRY, is_outdated, message};
use super::outcome::{Outcome, Outcomes};
use crate::cluster::Cluster;
use crate::fleet::Kinds;

/// However fast claims come and go, a status is written no more often than this.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PROBLEMS_SHOWN: usize = 5;

/// Writes the statuses that have changed, whenever one may have, and never returns.
pub async fn run(mut cluster: Cluster, mut outcomes: watch::Receiver<Outcomes>) {
    let api = Api::<AcceleratorClass>::all(cluster.client());
    let mut fleet = cluster.fleet.subscribe();
    loop {
        let patches = patches(
            cluster.classes.borrow_and_update().as_ref(),
            fleet.borrow_and_update().kinds(),
            &outcomes.borrow_and_update(),
        );
        let mut is_done = true;
        for (name, patch) in patches.into_iter().flatten() {
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            let write = api.patch_status(&name, &params, &patch).map_err(ApiError::from);
            match timeout(RETRY, write).await {
                Ok(Ok(_)) => continue,
                Ok(Err(error)) if is_outdated(&error) => {}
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

/// The patch for each class whose status is out of date, by name. `None` until the classes and the
/// fleet have been listed.
fn patches(
    classes: Option<&BTreeMap<String, AcceleratorClass>>,
    fleet: Option<&Kinds>,
    outcomes: &Outcomes,
) -> Option<BTreeMap<String, serde_json::Value>> {
    let fleet = fleet?;
    let patch = |(name, class): (&String, &AcceleratorClass)| {
        let outcome = outcomes.get(name).filter(|outcome| outcome.is_about(class))?;
        let status = status(class, outcome, fleet, Timestamp::now());
        let patch =
            json!({"metadata": {"resourceVersion": class.resource_version()}, "status": status});
        (class.status != Some(status)).then(|| (name.clone(), patch))
    };
    Some(classes?.iter().filter_map(patch).collect())
}

/// Whether a class that matches nothing would match some device without its `enforced`.
fn only_lacks_enforcement(spec: &Spec, fleet: &Kinds) -> bool {
    let mut relaxed = spec.clone();
    let was_required = !std::mem::take(&mut relaxed.capabilities.enforced).is_empty();
    was_required && fleet.count(&relaxed).0.matching > 0
}

/// The status that a class should have. A condition that has not changed keeps its time, so that a
/// status which says the same as the stored one is equal to it.
pub fn status(
    class: &AcceleratorClass,
    outcome: &Outcome,
    fleet: &Kinds,
    now: Timestamp,
) -> Status {
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
        let status = if holds { "True" } else { "False" };
        let mut stored = class.status.iter().flat_map(|status| &status.conditions);
        let same = stored.find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: class.metadata.generation,
            last_transition_time: same.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let ready = match outcome.problems.first() {
        // The CRD refuses an empty spec, so this is one that we could not read.
        _ if class.spec == Spec::default() => {
            let message = "it matches nothing: the spec needs a newer controller";
            condition("Ready", false, "Unreadable", message)
        }
        None => condition("Ready", true, "Generated", "its DeviceClasses are up to date"),
        Some(first) => {
            let shown = outcome.problems.iter().take(MAX_PROBLEMS_SHOWN);
            let messages = Vec::from_iter(shown.map(|problem| problem.message.as_str()));
            condition("Ready", false, first.reason, &messages.join("; "))
        }
    };
    let (devices, implementations) = fleet.count(&class.spec);
    let has_validated = class.spec.any_implementation
        || implementations.iter().any(|implementation| implementation.stage == Stage::Validated);
    let (reason, message) = match devices.matching {
        1.. => ("DevicesMatch", "validated devices match"),
        0 if only_lacks_enforcement(&class.spec, fleet) => (
            "NoDevices",
            "the devices that would match are shared, and do not enforce what it asks",
        ),
        0 if has_validated => ("NoDevices", "no published device matches"),
        0 => ("NoneValidated", "it matches nothing: no implementation is validated"),
    };
    Status {
        observed_generation: class.metadata.generation.unwrap_or_default(),
        conditions: vec![ready, condition("Available", devices.matching > 0, reason, message)],
        devices,
        runtimes: fleet.runtimes(&class.spec),
        implementations,
    }
}
