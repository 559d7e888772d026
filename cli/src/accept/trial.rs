//! The objects that put the admin's Job on one implementation.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use polydra_api::acceptance::RunSpec;
use polydra_api::classes::{Implementation, Spec, Stage};
use polydra_api::placement::{Request, Wiring};
use polydra_kubernetes::ApiError;
use polydra_kubernetes::names::{digest, to_label};
use serde_json::{Value, json};

use super::args::Args;
use super::settings::{self, Settings, config_maps};
use crate::catalog::Cluster;
use crate::claim::{Plan, pod};
use crate::files;
use crate::json::{field, text};

/// How long a Job and its logs stay if it failed, or if this process was killed.
const KEEP_SECONDS: u32 = 24 * 3600;

/// The admin's Job, made ready to run on one implementation.
pub struct Trial {
    pub namespace: String,
    /// The name of both the Job and the template.
    pub name: String,
    /// The container that gets the devices and reports the figures.
    pub container: String,
    pub template: Value,
    pub job: Value,
    /// What is known of the run before it starts.
    pub run: RunSpec,
}

impl Trial {
    /// A trial of the Job in the file at `path` for each chosen implementation. It fails if any of
    /// them could not run.
    pub async fn all(
        cluster: &Cluster,
        args: &Args,
        path: &Path,
        class: &Spec,
        chosen: &[&Implementation],
    ) -> Result<Vec<Self>> {
        let job = files::document(path)?;
        ensure!(
            text(&job, "/kind") == "Job" && pod::spec_path(&job).is_some(),
            "{}: expected a Job with containers",
            path.display()
        );
        let in_file = job.pointer("/metadata/namespace").and_then(Value::as_str);
        let namespace =
            args.namespace.as_deref().or(in_file).unwrap_or(cluster.client.default_namespace());
        let fleet = cluster.fleet().await.context("cannot list the cluster's devices")?;
        let digests = config_map_digests(cluster, namespace, &job).await?;
        let mut trials = Vec::new();
        for Implementation { name, stage, namespaces, price_per_hour, .. } in chosen {
            ensure!(
                *stage != Stage::Canary || namespaces.iter().any(|allowed| allowed == namespace),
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
            (trial.run.stage, trial.run.price_per_hour) = (*stage, *price_per_hour);
            trial.run.settings.extend(digests.clone());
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
        let hash = digest(&format!("{} {implementation} {now}", args.class), 4);
        let name = format!("accept-{}-{hash}", to_label(implementation, 30));
        let spec = field(&mut job, &["spec", "template", "spec"])?;
        let container = pod::attach(spec, args.container.as_deref(), plan, &name)?;

        let mut settings = settings::of_job(&job);
        settings.insert("count".into(), args.count.to_string());
        settings.insert("connected".into(), (plan.wiring != Wiring::None).to_string());

        let kept = |key| job.pointer(&format!("/metadata/{key}")).cloned().unwrap_or(json!({}));
        let metadata =
            json!({"name": name, "labels": kept("labels"), "annotations": kept("annotations")});
        *field(&mut job, &["metadata"])? = metadata;
        *field(&mut job, &["spec", "ttlSecondsAfterFinished"])? = KEEP_SECONDS.into();
        // The Job is not retried, because that would hide a fault of the hardware. Its deadline
        // ends it if this process is killed.
        let deadline = args.timeout.as_secs().saturating_add(60);
        for (key, default) in [("backoffLimit", 0), ("activeDeadlineSeconds", deadline)] {
            let limit = field(&mut job, &["spec", key])?;
            if limit.is_null() {
                *limit = default.into();
            }
        }
        Ok(Self {
            namespace: namespace.into(),
            template: plan.template(&name, None),
            run: RunSpec {
                class: args.class.clone(),
                implementation: implementation.into(),
                count: args.count,
                settings,
                ..RunSpec::default()
            },
            name,
            container,
            job,
        })
    }
}

/// A setting with the digest of each ConfigMap that the Job reads, since the Job's script or its
/// parameters may be there.
async fn config_map_digests(cluster: &Cluster, namespace: &str, job: &Value) -> Result<Settings> {
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), namespace);
    let mut digests = Settings::new();
    for name in config_maps(job) {
        let found = api.get_opt(name).await.map_err(ApiError::from);
        let found = found.with_context(|| format!("cannot read the ConfigMap {name}"))?;
        let content = json!(found.map(|map| (map.data, map.binary_data)));
        digests.insert(format!("configMap.{name}"), digest(&content.to_string(), 8));
    }
    Ok(digests)
}
