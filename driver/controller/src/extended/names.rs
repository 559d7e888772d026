//! Writes the `extendedResourceName` of the chart's classes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use polydra_model::DRIVER;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::plan::{Step, TOUCHED, YIELDING, plan};
use crate::classes::DeviceClass;
use crate::store::Store;

/// Lets the watch report our own writes, and bounds a fight with another writer.
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);
/// No object changes when a gate is turned on, so the API server has to be asked.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PASS_DEADLINE: Duration = Duration::from_secs(30);
/// Giving up a name takes two, and one more finds nothing left to do.
const MOST_PASSES: usize = 5;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Settled,
    Wrote,
    /// The API server drops the field, so nothing was stored.
    GateOff,
}

pub async fn run(api: Api<DynamicObject>, mut classes: Store<DeviceClass>) {
    loop {
        let existing = classes.borrow_and_update().clone().unwrap_or_default();
        let outcome = timeout(PASS_DEADLINE, pass(&api, &existing)).await;
        let again = match outcome.context("it timed out").and_then(|ended| Ok(ended?)) {
            Ok(Outcome::Settled | Outcome::Wrote) => None,
            Ok(Outcome::GateOff) => Some(PROBE_INTERVAL),
            Err(error) => {
                tracing::warn!("cannot write an extended-resource DeviceClass: {error:#}");
                Some(RETRY)
            }
        };
        tokio::select! {
            _ = classes.changed() => {}
            () = sleep(again.unwrap_or_default()), if again.is_some() => {}
        }
        sleep(PAUSE).await;
    }
}

/// Settles the classes and returns. It also becomes an owner of each name that is already right,
/// since a server-side apply removes a field that has left the manifest and has no other owner.
pub async fn once(api: &Api<DynamicObject>) -> Result<()> {
    for _ in 0..MOST_PASSES {
        let listed = api.list(&ListParams::default()).await.context("cannot list DeviceClasses")?;
        let named = |object: DynamicObject| Some((object.name_any(), DeviceClass::read(object)?));
        let classes = listed.into_iter().filter_map(named).collect();
        if pass(api, &classes).await.context("cannot write a DeviceClass")? == Outcome::Wrote {
            continue;
        }
        for step in plan(&classes) {
            if let Step::Keep(class, resource) = step {
                let applied = apply(api, class, resource, PatchParams::apply(DRIVER)).await;
                applied.context("cannot take over a DeviceClass's extendedResourceName")?;
            }
        }
        return Ok(());
    }
    bail!("something else keeps changing the extended-resource DeviceClasses")
}

/// A class that cannot be written does not hold up the others.
pub async fn pass(
    api: &Api<DynamicObject>,
    classes: &BTreeMap<String, DeviceClass>,
) -> kube::Result<Outcome> {
    let mut steps = plan(classes);
    steps.retain(|step| !matches!(step, Step::Keep(..)));
    let mut outcome = Ok(Outcome::Settled);
    if let Some(Step::Take(class, resource)) =
        steps.iter().find(|step| matches!(step, Step::Take(..)))
    {
        let tried = apply(api, class, resource, PatchParams::apply(DRIVER).dry_run()).await?;
        if tried.data.pointer("/spec/extendedResourceName").is_none() {
            steps.retain(|step| !matches!(step, Step::Take(..)));
            outcome = Ok(Outcome::GateOff);
        }
    }
    for step in steps {
        let written = write(api, step).await;
        outcome = outcome.and(written).map(|()| Outcome::Wrote);
    }
    outcome
}

async fn write(api: &Api<DynamicObject>, step: Step<'_>) -> kube::Result<()> {
    match step {
        Step::Keep(..) => {}
        Step::Take(class, resource) => {
            apply(api, class, resource, PatchParams::apply(DRIVER)).await?;
            tracing::info!(resource, "gave a DeviceClass its extended resource");
        }
        Step::Yield(class) => {
            merge(api, class, json!({YIELDING: "true"}), json!({"extendedResourceName": null}))
                .await?;
            tracing::info!(name = name(class), "left an extended resource to another DeviceClass");
        }
        Step::Touch(class, survivors) => {
            for survivor in survivors {
                let touched = json!({TOUCHED: survivor.metadata.resource_version});
                merge(api, survivor, touched, json!({})).await?;
            }
            merge(api, class, json!({YIELDING: null}), json!({})).await?;
        }
    }
    Ok(())
}

/// The UID keeps it from creating a class, which would have no selector.
async fn apply(
    api: &Api<DynamicObject>,
    class: &DeviceClass,
    resource: &str,
    params: PatchParams,
) -> kube::Result<DynamicObject> {
    let patch = Patch::Apply(json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"uid": class.metadata.uid, "resourceVersion": class.metadata.resource_version},
        "spec": {"extendedResourceName": resource},
    }));
    api.patch(name(class), &params.force(), &patch).await
}

async fn merge(
    api: &Api<DynamicObject>,
    class: &DeviceClass,
    annotations: Value,
    spec: Value,
) -> kube::Result<()> {
    let metadata =
        json!({"resourceVersion": class.metadata.resource_version, "annotations": annotations});
    let params = PatchParams { field_manager: Some(DRIVER.into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"metadata": metadata, "spec": spec}));
    api.patch(name(class), &params, &patch).await.map(drop)
}

fn name(class: &DeviceClass) -> &str {
    class.metadata.name.as_deref().unwrap_or_default()
}
