//! Creates each class that the chart ships, once.
//!
//! Helm cannot create an object together with its CRD, and would undo an admin's stages at each
//! upgrade. So the chart lists them in a ConfigMap, on which we note those that have been created:
//! from then on a class is the admin's, to edit or delete.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use polydra_api::classes::AcceleratorClass;
use serde_json::json;
use tokio::time::sleep;

use super::{RETRY, code};
use crate::store::store;

const NAME: &str = "polydra-classes";
const CREATED: &str = "created.polydra.dev/";

pub async fn run(client: Client) {
    let named = Config::default().fields(&format!("metadata.name={NAME}"));
    let (mut waiting, follow) = store(Api::default_namespaced(client.clone()), named, not_created);
    let install = async {
        loop {
            let all = waiting.borrow_and_update().clone().unwrap_or_default();
            let mut is_done = true;
            for (name, manifest) in all.into_values().flatten() {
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

fn not_created(map: ConfigMap) -> Option<BTreeMap<String, String>> {
    let (notes, mut classes) = (map.metadata.annotations.unwrap_or_default(), map.data?);
    classes.retain(|name, _| !notes.contains_key(&format!("{CREATED}{name}")));
    Some(classes)
}

async fn create(client: &Client, name: &str, manifest: &str) -> Result<()> {
    let class: AcceleratorClass =
        serde_json::from_str(manifest).context("cannot read a shipped class")?;
    match Api::all(client.clone()).create(&PostParams::default(), &class).await {
        Ok(_) => tracing::info!(name, "created a shipped class"),
        Err(error) if code(&error) == Some(409) => {}
        Err(error) => return Err(error).context("cannot create a shipped class"),
    }
    let note = json!({"metadata": {"annotations": {format!("{CREATED}{name}"): "true"}}});
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let noted = maps.patch(NAME, &PatchParams::default(), &Patch::Merge(note)).await;
    noted.map(drop).context("cannot note that a shipped class has been created")
}
