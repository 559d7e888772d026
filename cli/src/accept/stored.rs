//! The `AcceptanceRun`: one Job on one implementation. The chart's CRD has the same fields.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use polydra_api::classes::record::Record;
use polydra_api::classes::{CLASS_LABEL, Stage};
use polydra_model::DRIVER;
use polydra_slices::ApiError;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::settings::Settings;
use crate::{cluster, files};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    /// Of its object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub class: String,
    pub implementation: String,
    pub stage: Stage,
    pub count: u32,
    pub result: Outcome,
    /// Why it did not pass.
    pub message: String,
    /// RFC 3339, to the second.
    pub started_at: String,
    /// How long the slowest pod's container ran.
    pub seconds: i64,
    pub settings: Settings,
    pub figures: BTreeMap<String, f64>,
    /// One for each pod.
    pub records: Vec<Record>,
}

impl Run {
    /// This run, starting now.
    pub fn started(&self) -> Self {
        Self { started_at: format!("{:.0}", Timestamp::now()), ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Passed,
    #[default]
    Failed,
    /// The Job succeeded, but what it ran on or what it reported is not known.
    Incomplete,
}

pub struct Store {
    api: Api<DynamicObject>,
    resource: ApiResource,
}

impl Store {
    pub fn new(client: &Client) -> Self {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk(DRIVER, "v1beta1", "AcceptanceRun"));
        Self { api: Api::all_with(client.clone(), &resource), resource }
    }

    /// Newest first.
    pub async fn all(&self, class: &str) -> Result<Vec<Run>> {
        let params = ListParams::default().labels(&format!("{CLASS_LABEL}={class}"));
        let objects = match cluster::list(&self.api, params).await {
            Err(error) if error.is_not_found() => {
                bail!(
                    "the cluster has no AcceptanceRun type; upgrade the chart, with \
                     controller.enabled"
                )
            }
            objects => objects.context("cannot list the AcceptanceRuns")?,
        };
        let read = |object: DynamicObject| {
            let (name, spec) = (object.name_any(), object.data.get("spec").cloned());
            let run =
                files::typed(spec.unwrap_or_default()).context(format!("acceptancerun/{name}"))?;
            Ok(Run { name, ..run })
        };
        let mut runs = objects.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        runs.sort_by_key(|run| Reverse(run.started_at.clone()));
        Ok(runs)
    }

    /// Finds out whether we may store a result, before the work is done.
    pub async fn rehearse(&self, run: &Run) -> Result<()> {
        let params = PostParams { dry_run: true, field_manager: None };
        let run = &run.started();
        let created = self.api.create(&params, &self.object(run)).await.map_err(ApiError::from);
        created.map(drop).context("the result could not be stored")
    }

    pub async fn add(&self, run: Run) -> Result<Run> {
        let stored = self.api.create(&PostParams::default(), &self.object(&run)).await;
        let stored = (stored.map_err(ApiError::from))
            .with_context(|| format!("cannot store this result: {}", json!(run)))?;
        Ok(Run { name: stored.name_any(), ..run })
    }

    fn object(&self, run: &Run) -> DynamicObject {
        let mut object = DynamicObject::new("", &self.resource).data(json!({"spec": run}));
        object.metadata.name = None;
        object.metadata.generate_name = Some(format!("{}-{}-", run.class, run.implementation));
        object.labels_mut().insert(CLASS_LABEL.into(), run.class.clone());
        object
    }
}
