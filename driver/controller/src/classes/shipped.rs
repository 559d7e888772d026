//! Creates each class that the chart ships, once.
//!
//! Helm cannot create an object together with its CRD, and would undo an admin's stages at each
//! upgrade. So the chart lists the classes in a ConfigMap, and we annotate the ConfigMap for each
//! one that we have created. From then on the class is the admin's, to edit or delete.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use polydra_api::classes::AcceleratorClass;
use polydra_kubernetes::ApiError;
use polydra_kubernetes::watch::cache_by_name;
use serde_json::json;
use tokio::time::sleep;

use super::failure::RETRY;

const NAME: &str = "polydra-classes";
/// The prefix of the annotations, which end in the name of a class.
const CREATED: &str = "created.polydra.dev/";

pub async fn run(client: Client) {
    let named = Config::default().fields(&format!("metadata.name={NAME}"));
    let (mut waiting, follow) =
        cache_by_name(Api::default_namespaced(client.clone()), named, not_created);
    let install = async {
        loop {
            let config_maps = waiting.borrow_and_update().clone().unwrap_or_default();
            let mut is_done = true;
            for (name, manifest) in config_maps.into_values().flatten() {
                if let Err(error) = create(&client, &name, &manifest).await {
                    tracing::warn!(name, "{error:#}");
                    is_done = false;
                }
            }
            tokio::select! {
                _ = waiting.changed() => {}
                () = sleep(RETRY), if !is_done => {}
            }
        }
    };
    tokio::select! {
        () = follow => {}
        () = install => {}
    }
}

/// The manifest of each class that has not been created yet, by name.
fn not_created(map: ConfigMap) -> Option<BTreeMap<String, String>> {
    let (annotations, mut classes) = (map.metadata.annotations.unwrap_or_default(), map.data?);
    classes.retain(|name, _| !annotations.contains_key(&format!("{CREATED}{name}")));
    Some(classes)
}

async fn create(client: &Client, name: &str, manifest: &str) -> Result<()> {
    let class: AcceleratorClass =
        serde_json::from_str(manifest).context("cannot read a shipped class")?;
    let classes = Api::all(client.clone());
    match classes.create(&PostParams::default(), &class).await.map_err(ApiError::from) {
        Ok(_) => tracing::info!(name, "created a shipped class"),
        Err(error) if error.is_conflict() => {}
        Err(error) => return Err(error).context("cannot create a shipped class"),
    }
    let patch = json!({"metadata": {"annotations": {format!("{CREATED}{name}"): "true"}}});
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let annotated = maps.patch(NAME, &PatchParams::default(), &Patch::Merge(patch)).await;
    annotated.map(drop).context("cannot note that a shipped class has been created")
}
