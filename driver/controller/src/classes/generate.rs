//! Writes the grants and then the DeviceClasses, whenever they or their classes change.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use polydra_api::classes::AcceleratorClass;
use polydra_model::DRIVER;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::grants::Grants;
use super::guard::{Enforcement, Guard};
use super::plan::{Action, DeviceClass, Step, plan};
use super::{RETRY, code, message};
use crate::cluster::Cluster;
use crate::store::Store;

/// Lets the watch report our own writes, and bounds a fight with another writer.
const PAUSE: Duration = Duration::from_millis(250);
/// A pass that is cut short goes on in the next.
const PASS_DEADLINE: Duration = Duration::from_secs(30);

/// By class.
pub type Outcomes = BTreeMap<String, Outcome>;

/// What came of one version of a class's spec.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    uid: Option<String>,
    generation: Option<i64>,
    /// Each is a reason and a message.
    pub problems: Vec<(&'static str, String)>,
}

impl Outcome {
    pub fn of(class: &AcceleratorClass) -> Self {
        let (uid, generation) = (class.metadata.uid.clone(), class.metadata.generation);
        Self { uid, generation, problems: Vec::new() }
    }

    pub fn is_about(&self, class: &AcceleratorClass) -> bool {
        self.uid == class.metadata.uid && self.generation == class.metadata.generation
    }
}

pub async fn run(
    mut cluster: Cluster,
    mut device_classes: Store<DeviceClass>,
    mut guard: Guard,
    outcomes: watch::Sender<Outcomes>,
) {
    loop {
        let classes = cluster.classes.borrow_and_update().clone();
        let existing = device_classes.borrow_and_update().clone();
        let is_listed = classes.is_some() && existing.is_some();
        let mut is_done = false;
        if let Some((classes, existing)) = classes.zip(existing) {
            let pass = timeout(PASS_DEADLINE, pass(&cluster, &mut guard, &classes, &existing));
            if let Ok(Some(new)) = pass.await {
                is_done = new.values().all(|outcome| outcome.problems.is_empty());
                outcomes.send_if_modified(|old| std::mem::replace(old, new) != *old);
            }
        }
        tokio::select! {
            _ = cluster.classes.changed() => {}
            _ = device_classes.changed() => {}
            () = guard.changed(), if is_listed => {}
            () = sleep(RETRY), if !is_done => {}
        }
        sleep(PAUSE).await;
    }
}

/// `None` while the guard is unknown, so that `Ready` also means that the grants hold.
async fn pass(
    cluster: &Cluster,
    guard: &mut Guard,
    classes: &BTreeMap<String, AcceleratorClass>,
    existing: &BTreeMap<String, DeviceClass>,
) -> Option<Outcomes> {
    let enforcement = guard.enforce(&Grants::new(classes, existing)).await;
    let mut outcomes = Outcomes::new();
    for (name, class) in classes {
        let outcome = outcomes.entry(name.clone()).or_insert(Outcome::of(class));
        if let (Enforcement::Off(why), [_, ..]) = (&enforcement, &class.spec.implementations[..]) {
            outcome.problems.push(("Unguarded", format!("{why}, so canaries are withheld")));
        }
    }
    let mut overtaken = Vec::new();
    for Step { class, device_class: name, action } in plan(classes, existing, &enforcement) {
        let done = match action {
            Action::Write(new) => write(cluster, &name, new).await.map(|()| None),
            Action::Delete(old) => delete(cluster, &name, &old).await.map(|()| None),
            Action::Yield => {
                Ok(Some(("NameTaken", format!("the DeviceClass {name} belongs to someone else"))))
            }
        };
        let problem = done.unwrap_or_else(|error| {
            if matches!(code(&error), Some(404 | 409)) {
                overtaken.push(class.clone());
                return None;
            }
            let text = format!("cannot write the DeviceClass {name}: {}", message(&error));
            tracing::warn!("{text}");
            Some(("WriteFailed", text))
        });
        if let Some(outcome) = outcomes.get_mut(&class) {
            outcome.problems.extend(problem);
        }
    }
    // What overtook our write also starts the next pass.
    for class in overtaken {
        outcomes.remove(&class);
    }
    (enforcement != Enforcement::Unknown).then_some(outcomes)
}

async fn write(cluster: &Cluster, name: &str, new: DeviceClass) -> kube::Result<()> {
    let api = cluster.all("DeviceClass");
    let mut object = DynamicObject::new(name, &cluster.resource("DeviceClass"))
        .data(serde_json::json!({"spec": new.spec}));
    object.metadata = new.metadata.clone();
    let params = PostParams { dry_run: false, field_manager: Some(DRIVER.into()) };
    if new.metadata.resource_version.is_none() {
        api.create(&params, &object).await?;
    } else if let Err(error) = api.replace(name, &params, &object).await {
        // Left as it is, it would go on offering what the class no longer does.
        if matches!(code(&error), Some(400 | 403 | 422)) {
            delete(cluster, name, &new).await?;
        }
        return Err(error);
    }
    tracing::info!(name, "wrote a DeviceClass");
    Ok(())
}

async fn delete(cluster: &Cluster, name: &str, old: &DeviceClass) -> kube::Result<()> {
    if old.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let unchanged = Preconditions {
        uid: old.metadata.uid.clone(),
        resource_version: old.metadata.resource_version.clone(),
    };
    let params = DeleteParams::default().preconditions(unchanged);
    cluster.all("DeviceClass").delete(name, &params).await?;
    tracing::info!(name, "deleted a DeviceClass");
    Ok(())
}
