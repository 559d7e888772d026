//! The objects that put the admin's Job on one implementation.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use polydra_api::classes::{Implementation, Spec, Stage};
use polydra_slices::ApiError;
use serde_json::{Value, json};

use super::Args;
use super::settings::{Settings, config_maps};
use super::stored::Run;
use crate::catalog::Cluster;
use crate::claim::{Plan, Request, Wiring, pod};
use crate::convert::label;
use crate::files::{self, field, text};

/// How long a Job stays, with its logs, if it failed or we were killed.
const KEEP_SECONDS: u32 = 24 * 3600;

pub struct Trial {
    pub namespace: String,
    /// Of the Job and of the template.
    pub name: String,
    pub container: String,
    pub template: Value,
    pub job: Value,
    /// What is known before it starts.
    pub run: Run,
}

impl Trial {
    pub async fn all(
        cluster: &Cluster,
        args: &Args,
        path: &Path,
        class: &Spec,
        chosen: &[&Implementation],
    ) -> Result<Vec<Self>> {
        let job = files::document(path)?;
        ensure!(
            text(&job, "/kind") == "Job" && pod::place(&job).is_some(),
            "{}: expected a Job with containers",
            path.display()
        );
        let own = job.pointer("/metadata/namespace").and_then(Value::as_str);
        let namespace =
            args.namespace.as_deref().or(own).unwrap_or(cluster.client.default_namespace());
        let fleet = cluster.fleet().await.context("cannot list the cluster's devices")?;
        let contents = contents(cluster, namespace, &job).await?;
        let mut trials = Vec::new();
        for Implementation { name, stage, namespaces, .. } in chosen {
            ensure!(
                *stage != Stage::Canary || namespaces.iter().any(|own| own == namespace),
                "{name} is a canary, and {namespace} is not among its namespaces [{}]; choose one \
                 with -n",
                namespaces.join(", ")
            );
            let mut request = Request {
                accelerator_class: args.class.clone(),
                count: args.count,
                wiring: args.wiring,
                exact_count: args.exact_count,
                ..Request::default()
            };
            request.limits.implementation = Some(name.clone());
            let (request, release) = (request.validated()?, cluster.release);
            let plan = Plan::new(&request, Some(class), Some(&fleet), cluster.version, release)?;
            if let Some(obstacle) = &plan.obstacle {
                bail!("{obstacle}. Choose other implementations with --implementation");
            }
            let mut trial = Self::new(args, job.clone(), namespace, name, &plan)
                .with_context(|| path.display().to_string())?;
            trial.run.stage = *stage;
            trial.run.settings.0.extend(contents.clone());
            trials.push(trial);
        }
        Ok(trials)
    }

    fn new(
        args: &Args,
        mut job: Value,
        namespace: &str,
        implementation: &str,
        plan: &Plan,
    ) -> Result<Self> {
        let now = k8s_openapi::jiff::Timestamp::now().as_millisecond();
        let hash = files::digest(&format!("{} {implementation} {now}", args.class), 4);
        let name = format!("accept-{}-{hash}", label(implementation, 30));
        let spec = field(&mut job, &["spec", "template", "spec"])?;
        let container = pod::attach(spec, args.container.as_deref(), plan, &name)?;

        let mut settings = Settings::of_job(&job);
        settings.0.insert("count".into(), args.count.to_string());
        settings.0.insert("connected".into(), (plan.wiring != Wiring::None).to_string());

        let kept = |key| job.pointer(&format!("/metadata/{key}")).cloned().unwrap_or(json!({}));
        let metadata =
            json!({"name": name, "labels": kept("labels"), "annotations": kept("annotations")});
        *field(&mut job, &["metadata"])? = metadata;
        *field(&mut job, &["spec", "ttlSecondsAfterFinished"])? = KEEP_SECONDS.into();
        // A retry would hide a fault of the hardware. The deadline is for when we are killed.
        let deadline = args.timeout.as_secs().saturating_add(60);
        for (key, default) in [("backoffLimit", 0), ("activeDeadlineSeconds", deadline)] {
            let own = field(&mut job, &["spec", key])?;
            if own.is_null() {
                *own = default.into();
            }
        }
        Ok(Self {
            namespace: namespace.into(),
            template: plan.template(&name, None),
            run: Run {
                class: args.class.clone(),
                implementation: implementation.into(),
                count: args.count,
                settings,
                ..Run::default()
            },
            name,
            container,
            job,
        })
    }
}

/// A digest of each ConfigMap that the Job reads, since its script or its settings may be there.
async fn contents(
    cluster: &Cluster,
    namespace: &str,
    job: &Value,
) -> Result<Vec<(String, String)>> {
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), namespace);
    let mut digests = Vec::new();
    for name in config_maps(job) {
        let found = api.get_opt(name).await.map_err(ApiError::from);
        let found = found.with_context(|| format!("cannot read the ConfigMap {name}"))?;
        let digest =
            files::digest(&json!(found.map(|own| (own.data, own.binary_data))).to_string(), 8);
        digests.push((format!("configMap.{name}"), digest));
    }
    Ok(digests)
}
