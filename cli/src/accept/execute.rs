//! Running one trial's Job to its end, and removing it.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use polydra_slices::ApiError;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::progress::Progress;
use super::stored::{Outcome, Run};
use super::trial::Trial;
use crate::catalog::Cluster;
use crate::files::warn;
use crate::migrate::unless_interrupted;

/// An error means that nothing was learned about the hardware.
pub async fn execute(
    cluster: &Cluster,
    trial: &Trial,
    timeout: Duration,
    prefix: &str,
) -> Result<Run> {
    let api = |resource| Api::namespaced_with(cluster.client.clone(), &trial.namespace, &resource);
    let jobs: Api<DynamicObject> = api(ApiResource::erase::<Job>(&()));
    let templates = api(cluster.resource("ResourceClaimTemplate"));
    let mut run = trial.run.started();
    let mut progress = Progress::new(cluster, trial, prefix);
    let work = async {
        create_template(&templates, trial).await.context("cannot create the claim template")?;
        let job = create(&jobs, &trial.name, &trial.job).await.context("cannot create the Job")?;
        // The template then goes with the Job, whatever becomes of us.
        let owner =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": trial.name, "uid": job.uid()});
        let owned = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
        templates
            .patch(&trial.name, &PatchParams::default(), &owned)
            .await
            .map_err(ApiError::from)?;
        progress.follow(timeout).await
    };
    let followed = unless_interrupted(work).await;
    progress.fill(&mut run);

    if followed.is_ok() && run.result != Outcome::Passed && progress.has_ended() {
        run.message += &format!("; see kubectl -n {} logs job/{}", trial.namespace, trial.name);
        return Ok(run);
    }
    for api in [jobs, templates] {
        match api.delete(&trial.name, &DeleteParams::background()).await.map_err(ApiError::from) {
            Err(error) if !error.is_not_found() => {
                warn(&format!("cannot remove {}: {error}", trial.name))
            }
            _ => {}
        }
    }
    followed.map(|()| run).with_context(|| format!("on {}", trial.run.implementation))
}

/// Strictly, as kubectl does: a misspelt field must not be dropped from the admin's Job.
async fn create(
    api: &Api<DynamicObject>,
    name: &str,
    object: &Value,
) -> Result<DynamicObject, ApiError> {
    let params = PatchParams::apply("polydra").validation_strict();
    Ok(api.patch(name, &params, &Patch::Apply(object)).await?)
}

/// The API server takes a moment to learn that a new implementation may be used.
async fn create_template(
    api: &Api<DynamicObject>,
    trial: &Trial,
) -> Result<DynamicObject, ApiError> {
    for _ in 0..5 {
        match create(api, &trial.name, &trial.template).await {
            Err(ApiError::Refused { code: 403, .. }) => sleep(Duration::from_secs(1)).await,
            created => return created,
        }
    }
    create(api, &trial.name, &trial.template).await
}
