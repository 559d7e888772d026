//! Runs one trial's Job to its end, and then removes it.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use polydra_api::acceptance::{Outcome, RunSpec};
use polydra_kubernetes::ApiError;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::progress::Progress;
use super::stored::starting_now;
use super::trial::Trial;
use crate::catalog::Cluster;
use crate::signals::unless_interrupted;
use crate::terminal::warn;

/// Returns the run's result, whether or not it passed. An error means that nothing was learned
/// about the hardware. `prefix` starts each line of progress.
pub async fn execute(
    cluster: &Cluster,
    trial: &Trial,
    timeout: Duration,
    prefix: &str,
) -> Result<RunSpec> {
    let api = |resource| Api::namespaced_with(cluster.client.clone(), &trial.namespace, &resource);
    let jobs: Api<DynamicObject> = api(ApiResource::erase::<Job>(&()));
    let templates = api(cluster.version.resource("ResourceClaimTemplate"));
    let mut run = starting_now(&trial.run);
    let mut progress = Progress::new(&jobs, trial, prefix);
    let work = async {
        create_template(&templates, trial).await.context("cannot create the claim template")?;
        let job = create(&jobs, &trial.name, &trial.job).await.context("cannot create the Job")?;
        // The Job owns the template, so both are deleted together even if this process is killed.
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

    // A Job that ended without passing is kept, for its logs.
    if followed.is_ok() && run.result != Outcome::Passed && progress.has_ended() {
        run.message += &format!("; see kubectl -n {} logs job/{}", trial.namespace, trial.name);
        return Ok(run);
    }
    for api in [&jobs, &templates] {
        match api.delete(&trial.name, &DeleteParams::background()).await.map_err(ApiError::from) {
            Err(error) if !error.is_not_found() => {
                warn(&format!("cannot remove {}: {error}", trial.name))
            }
            _ => {}
        }
    }
    followed.map(|()| run).with_context(|| format!("on {}", trial.run.implementation))
}

/// Creates an object with strict validation, as kubectl does, so that a misspelt field is not
/// dropped from the admin's Job.
async fn create(
    api: &Api<DynamicObject>,
    name: &str,
    object: &Value,
) -> Result<DynamicObject, ApiError> {
    let params = PatchParams::apply("polydra").validation_strict();
    Ok(api.patch(name, &params, &Patch::Apply(object)).await?)
}

/// Retries a refusal, because the API server's admission policy takes a moment to learn that a new
/// implementation may be used.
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
