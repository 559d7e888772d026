//! Writes the grants and then the DeviceClasses, whenever they or their classes change.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use polydra_api::classes::AcceleratorClass;
use polydra_kubernetes::{ApiError, WatchCache};
use polydra_model::DRIVER;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::enforcement::Enforcement;
use super::failure::{RETRY, is_outdated, message};
use super::grants::Grants;
use super::outcome::{Outcome, Outcomes, Problem};
use super::plan::{Action, Step, plan};
use super::policy::CanaryPolicy;
use crate::cluster::Cluster;
use crate::device_class::StoredClass;

/// The pause between passes lets the watch report our own writes, and bounds a fight with another
/// writer.
const PAUSE: Duration = Duration::from_millis(250);
/// The next pass does whatever one that hits this deadline has left undone.
const PASS_DEADLINE: Duration = Duration::from_secs(30);

/// Runs a pass whenever a class, a DeviceClass or the policy changes, and never returns.
pub async fn run(
    mut cluster: Cluster,
    mut device_classes: WatchCache<StoredClass>,
    mut policy: CanaryPolicy,
    outcomes: watch::Sender<Outcomes>,
) {
    loop {
        let classes = cluster.classes.borrow_and_update().clone();
        let existing = device_classes.borrow_and_update().clone();
        let is_listed = classes.is_some() && existing.is_some();
        let mut is_done = false;
        if let Some((classes, existing)) = classes.zip(existing) {
            let pass = timeout(PASS_DEADLINE, pass(&cluster, &mut policy, &classes, &existing));
            if let Ok(Some(new)) = pass.await {
                is_done = new.values().all(|outcome| outcome.problems.is_empty());
                outcomes.send_if_modified(|old| std::mem::replace(old, new) != *old);
            }
        }
        tokio::select! {
            _ = cluster.classes.changed() => {}
            _ = device_classes.changed() => {}
            () = policy.changed(), if is_listed => {}
            () = sleep(RETRY), if !is_done => {}
        }
        sleep(PAUSE).await;
    }
}

/// Updates the policy, and then carries out the plan. Returns `None` while the policy's enforcement
/// is unknown, so that a class which is `Ready` also has its grants in force.
async fn pass(
    cluster: &Cluster,
    policy: &mut CanaryPolicy,
    classes: &BTreeMap<String, AcceleratorClass>,
    existing: &BTreeMap<String, StoredClass>,
) -> Option<Outcomes> {
    let enforcement = policy.enforce(&Grants::new(classes, existing)).await;
    let mut outcomes = Outcomes::new();
    for (name, class) in classes {
        let outcome = outcomes.entry(name.clone()).or_insert(Outcome::of(class));
        if let (Enforcement::Off(why), [_, ..]) = (&enforcement, &class.spec.implementations[..]) {
            let message = format!("{why}, so canaries are withheld");
            outcome.problems.push(Problem { reason: "Unguarded", message });
        }
    }
    let mut outdated = Vec::new();
    for Step { class, device_class: name, action } in plan(classes, existing, &enforcement) {
        let done = match action {
            Action::Write(new) => write(cluster, &name, new).await.map(|()| None),
            Action::Delete(old) => delete(cluster, &name, &old).await.map(|()| None),
            Action::Yield => {
                let message = format!("the DeviceClass {name} belongs to someone else");
                Ok(Some(Problem { reason: "NameTaken", message }))
            }
        };
        let problem = done.unwrap_or_else(|error| {
            if is_outdated(&error) {
                outdated.push(class.clone());
                return None;
            }
            let message = format!("cannot write the DeviceClass {name}: {}", message(&error));
            tracing::warn!("{message}");
            Some(Problem { reason: "WriteFailed", message })
        });
        if let Some(outcome) = outcomes.get_mut(&class) {
            outcome.problems.extend(problem);
        }
    }
    // The change that outdated a write also starts the next pass, which gives the class's outcome.
    for class in outdated {
        outcomes.remove(&class);
    }
    (enforcement != Enforcement::Unknown).then_some(outcomes)
}

async fn write(cluster: &Cluster, name: &str, new: StoredClass) -> Result<(), ApiError> {
    let api = cluster.device_classes();
    let mut object = DynamicObject::new(name, &cluster.api.version().resource("DeviceClass"))
        .data(serde_json::json!({"spec": new.spec}));
    object.metadata = new.metadata.clone();
    let params = PostParams { dry_run: false, field_manager: Some(DRIVER.into()) };
    if new.metadata.resource_version.is_none() {
        api.create(&params, &object).await?;
    } else if let Err(error) = api.replace(name, &params, &object).await.map_err(ApiError::from) {
        // A DeviceClass that cannot be updated would go on offering what its class no longer does.
        if matches!(error.code(), Some(400 | 403 | 422)) {
            delete(cluster, name, &new).await?;
        }
        return Err(error);
    }
    tracing::info!(name, "wrote a DeviceClass");
    Ok(())
}

async fn delete(cluster: &Cluster, name: &str, old: &StoredClass) -> Result<(), ApiError> {
    if old.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let unchanged = Preconditions {
        uid: old.metadata.uid.clone(),
        resource_version: old.metadata.resource_version.clone(),
    };
    let params = DeleteParams::default().preconditions(unchanged);
    cluster.device_classes().delete(name, &params).await?;
    tracing::info!(name, "deleted a DeviceClass");
    Ok(())
}
