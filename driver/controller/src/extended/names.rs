//! Writes the `extendedResourceName` of the chart's classes.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use polydra_kubernetes::{ApiError, ApiVersion, WatchCache};
use polydra_model::DRIVER;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::plan::{Step, TOUCHED, YIELDING, plan};
use crate::device_class::StoredClass;

/// The pause between passes lets the watch report our own writes, and bounds a fight with another
/// writer.
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);
/// No object changes when a feature gate is turned on, so we ask the API server this often.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PASS_DEADLINE: Duration = Duration::from_secs(30);
/// Giving up a resource takes two passes, and one more finds that nothing is left to do.
const MAX_PASSES: usize = 5;

/// What came of one pass.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// Every class was as it should be.
    Settled,
    /// At least one class was written.
    Wrote,
    /// The API server drops `extendedResourceName`, so nothing was stored.
    GateOff,
}

/// Why [`once`] failed.
#[derive(Debug, thiserror::Error)]
pub enum NamingError {
    #[error("cannot list DeviceClasses")]
    List(#[source] ApiError),
    #[error("cannot write a DeviceClass")]
    Write(#[source] ApiError),
    #[error("cannot take over a DeviceClass's extendedResourceName")]
    TakeOver(#[source] ApiError),
    #[error("something else keeps changing the extended-resource DeviceClasses")]
    Contended,
}

/// Runs a pass whenever a DeviceClass changes, and never returns.
pub async fn run(api: Api<DynamicObject>, mut classes: WatchCache<StoredClass>) {
    let retry = |cause: String| {
        tracing::warn!("cannot write an extended-resource DeviceClass: {cause}");
        Some(RETRY)
    };
    loop {
        let existing = classes.borrow_and_update().clone().unwrap_or_default();
        let repeat_after = match timeout(PASS_DEADLINE, pass(&api, &existing)).await {
            Ok(Ok(Outcome::Settled | Outcome::Wrote)) => None,
            Ok(Ok(Outcome::GateOff)) => Some(PROBE_INTERVAL),
            Ok(Err(error)) => retry(error.to_string()),
            Err(elapsed) => retry(format!("it timed out: {elapsed}")),
        };
        tokio::select! {
            _ = classes.changed() => {}
            () = sleep(repeat_after.unwrap_or_default()), if repeat_after.is_some() => {}
        }
        sleep(PAUSE).await;
    }
}

/// Runs passes until the classes are settled. It then becomes an owner of each resource name that
/// was right already, since a server-side apply removes a field that has left the manifest and has
/// no other owner.
pub async fn once(api: &Api<DynamicObject>) -> Result<(), NamingError> {
    for _ in 0..MAX_PASSES {
        let listed = api.list(&ListParams::default()).await;
        let listed = listed.map_err(|error| NamingError::List(error.into()))?;
        let classes = listed.into_iter().map(|object| (object.name_any(), object.into())).collect();
        if pass(api, &classes).await.map_err(NamingError::Write)? == Outcome::Wrote {
            continue;
        }
        for step in plan(&classes) {
            if let Step::Keep { class, resource } = step {
                let applied = apply(api, class, resource, PatchParams::apply(DRIVER)).await;
                applied.map_err(NamingError::TakeOver)?;
            }
        }
        return Ok(());
    }
    Err(NamingError::Contended)
}

/// Carries out the plan for these classes. A dry run first finds out whether the API server keeps
/// the field. A class that cannot be written does not hold up the others.
pub async fn pass(
    api: &Api<DynamicObject>,
    classes: &BTreeMap<String, StoredClass>,
) -> Result<Outcome, ApiError> {
    let is_take = |step: &Step| matches!(step, Step::Take { .. });
    let mut steps = plan(classes);
    steps.retain(|step| !matches!(step, Step::Keep { .. }));
    let mut outcome = Ok(Outcome::Settled);
    if let Some(Step::Take { class, resource }) = steps.iter().find(|step| is_take(step)) {
        let tried = apply(api, class, resource, PatchParams::apply(DRIVER).dry_run()).await?;
        if StoredClass::from(tried).extended_resource().is_none() {
            steps.retain(|step| !is_take(step));
            outcome = Ok(Outcome::GateOff);
        }
    }
    for step in steps {
        let written = write(api, step).await;
        outcome = outcome.and(written).map(|()| Outcome::Wrote);
    }
    outcome
}

async fn write(api: &Api<DynamicObject>, step: Step<'_>) -> Result<(), ApiError> {
    match step {
        Step::Keep { .. } => {}
        Step::Take { class, resource } => {
            apply(api, class, resource, PatchParams::apply(DRIVER)).await?;
            tracing::info!(resource, "gave a DeviceClass its extended resource");
        }
        Step::Yield { class } => {
            merge(api, class, json!({YIELDING: "true"}), json!({"extendedResourceName": null}))
                .await?;
            tracing::info!(name = class.name(), "left an extended resource to another DeviceClass");
        }
        Step::Touch { class, others } => {
            for other in others {
                let touched = json!({TOUCHED: other.metadata.resource_version});
                merge(api, other, touched, json!({})).await?;
            }
            merge(api, class, json!({YIELDING: null}), json!({})).await?;
        }
    }
    Ok(())
}

/// Sets the resource by a server-side apply. The UID keeps the apply from creating the class anew
/// if it has been deleted, which would leave it with no selector.
async fn apply(
    api: &Api<DynamicObject>,
    class: &StoredClass,
    resource: &str,
    params: PatchParams,
) -> Result<DynamicObject, ApiError> {
    let patch = Patch::Apply(json!({
        "apiVersion": ApiVersion::V1.with_group(),
        "kind": "DeviceClass",
        "metadata": {"uid": class.metadata.uid, "resourceVersion": class.metadata.resource_version},
        "spec": {"extendedResourceName": resource},
    }));
    Ok(api.patch(class.name(), &params.force(), &patch).await?)
}

async fn merge(
    api: &Api<DynamicObject>,
    class: &StoredClass,
    annotations: Value,
    spec: Value,
) -> Result<(), ApiError> {
    let metadata =
        json!({"resourceVersion": class.metadata.resource_version, "annotations": annotations});
    let params = PatchParams { field_manager: Some(DRIVER.into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"metadata": metadata, "spec": spec}));
    api.patch(class.name(), &params, &patch).await?;
    Ok(())
}
