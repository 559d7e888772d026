//! Reads and writes the cluster's AcceptanceRuns.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use polydra_api::acceptance::{AcceptanceRun, RunSpec};
use polydra_api::classes::CLASS_LABEL;
use polydra_kubernetes::{ApiError, list};
use serde::Serialize;
use serde_json::json;

/// A stored run. Its JSON is part of the command's output, which is a public contract.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// The name of its AcceptanceRun.
    pub name: String,
    #[serde(flatten)]
    pub spec: RunSpec,
}

/// The same run, with the present time as its start.
pub fn starting_now(run: &RunSpec) -> RunSpec {
    RunSpec { started_at: format!("{:.0}", Timestamp::now()), ..run.clone() }
}

pub fn newest_first(objects: Vec<AcceptanceRun>) -> Vec<Run> {
    let run = |object: AcceptanceRun| Run { name: object.name_any(), spec: object.spec };
    let mut runs = Vec::from_iter(objects.into_iter().map(run));
    runs.sort_by_key(|run| Reverse(run.spec.started_at.clone()));
    runs
}

pub struct Store {
    api: Api<AcceptanceRun>,
}

impl Store {
    pub fn new(client: &Client) -> Self {
        Self { api: Api::all(client.clone()) }
    }

    /// The runs of a class, newest first.
    pub async fn all(&self, class: &str) -> Result<Vec<Run>> {
        let params = ListParams::default().labels(&format!("{CLASS_LABEL}={class}"));
        let objects = match list::all(&self.api, params).await {
            Err(error) if error.is_not_found() => {
                bail!(
                    "the cluster has no AcceptanceRun type; upgrade the chart, with \
                     controller.enabled"
                )
            }
            objects => objects.context("cannot list the AcceptanceRuns")?,
        };
        Ok(newest_first(objects))
    }

    /// Finds out with a dry run whether a result can be stored, before hours are spent on one.
    pub async fn check_writable(&self, run: &RunSpec) -> Result<()> {
        let params = PostParams { dry_run: true, field_manager: None };
        let created = self.api.create(&params, &object(starting_now(run))).await;
        created.map(drop).map_err(ApiError::from).context("the result could not be stored")
    }

    /// Stores a result. If that fails, the error has the result in it, so that it is not lost.
    pub async fn add(&self, spec: RunSpec) -> Result<Run> {
        let stored = self.api.create(&PostParams::default(), &object(spec.clone())).await;
        let stored = (stored.map_err(ApiError::from))
            .with_context(|| format!("cannot store this result: {}", json!(spec)))?;
        Ok(Run { name: stored.name_any(), spec })
    }
}

fn object(spec: RunSpec) -> AcceptanceRun {
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-{}-", spec.class, spec.implementation)),
        labels: Some([(CLASS_LABEL.into(), spec.class.clone())].into()),
        ..ObjectMeta::default()
    };
    AcceptanceRun { metadata, spec }
}
