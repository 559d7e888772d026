//! `polydra promote` and `polydra rollback`, which change the stage of one implementation.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use polydra_api::classes::{AcceleratorClass, KIND, Spec, Stage};
use polydra_kubernetes::ApiError;
use polydra_kubernetes::names::label;
use serde_json::{Value, json};

use super::evidence::{self, Evidence};
use super::trace::{self, Change};
use crate::accept::Store;
use crate::catalog::Cluster;
use crate::json::{field, items, text};
use crate::terminal::{safe, warn};
use crate::{cluster, files, flags};

/// The controller writes a class's status up to once a second, and that conflicts like any edit.
const ATTEMPTS: usize = 10;

#[derive(clap::Args)]
struct Target {
    /// The AcceleratorClass
    #[arg(value_name = "CLASS", value_parser = label)]
    class: String,

    /// The name of one of its implementations
    #[arg(value_name = "IMPLEMENTATION", value_parser = label)]
    implementation: String,

    /// Why, to be kept on the class with the change
    #[arg(long, env = "POLYDRA_REASON", value_name = "TEXT", value_parser = flags::reason)]
    reason: Option<String>,

    #[command(flatten)]
    cluster: cluster::Flags,
}

#[derive(clap::Args)]
pub struct PromoteArgs {
    /// Promote even without a passing run
    // `POLYDRA_FORCE` is migrate's, and one that is left in a shell must not waive the evidence.
    #[arg(long, env = "POLYDRA_FORCE_PROMOTION")]
    force: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// Make it a canary, which its own namespaces can still use, instead of retiring it
    #[arg(long, env = "POLYDRA_TO_CANARY")]
    to_canary: bool,

    #[command(flatten)]
    target: Target,
}

pub async fn promote(PromoteArgs { force, target }: &PromoteArgs) -> Result<()> {
    let Target { class: class_name, implementation: name, .. } = target;
    let cluster = Cluster::new(target.cluster.connect().await?).await?;
    let justify = async |class: &Value| {
        let spec = class.get("spec").cloned().unwrap_or_default();
        let spec: Spec = files::typed(spec).context("the class needs a newer polydra command")?;
        let candidate = spec.implementation(name).context("the implementation is gone")?;
        let weighed = async {
            let history = Store::new(&cluster.client).all(class_name).await?;
            let fleet = cluster.fleet().await.context("cannot list the cluster's devices")?;
            anyhow::Ok(evidence::weigh(&spec, candidate, &fleet, &history))
        };
        let evidence = match weighed.await {
            Err(error) if *force => {
                Evidence { objections: vec![format!("{error:#}")], passed: Vec::new() }
            }
            weighed => weighed?,
        };
        ensure!(
            *force || evidence.objections.is_empty(),
            "{name} was not promoted:\n  {}\nRun polydra accept {class_name} --implementation \
             {name} --job FILE, or give --force",
            evidence.objections.join("\n  ")
        );
        Ok(evidence)
    };
    target.set_stage(&cluster.client, Stage::Validated, justify).await
}

/// A rollback reads nothing but the class, and does not need to understand all of that.
pub async fn rollback(RollbackArgs { to_canary, target }: &RollbackArgs) -> Result<()> {
    let client = target.cluster.connect().await?;
    let to = if *to_canary { Stage::Canary } else { Stage::Retired };
    target.set_stage(&client, to, async |_| Ok(Evidence::default())).await
}

impl Target {
    /// Writes only over the version of the class that was judged. After a conflict it reads the
    /// class again, and asks `justify` again if the spec has changed.
    async fn set_stage(
        &self,
        client: &Client,
        to: Stage,
        justify: impl AsyncFn(&Value) -> Result<Evidence>,
    ) -> Result<()> {
        let resource = ApiResource::erase::<AcceleratorClass>(&());
        let classes = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let subject = format!("{} of {}", self.implementation, self.class);
        let by = cluster::user(client).await.unwrap_or_default();
        let (mut judged_spec, mut evidence) = (None, Evidence::default());
        for _ in 0..ATTEMPTS {
            let class = self.read(&classes).await?;
            let from = self.stage_in(&class)?;
            if from == to {
                return files::print(&format!("{subject} is already {}\n", to.as_str()));
            }
            if class.get("spec") != judged_spec.as_ref() {
                (judged_spec, evidence) = (class.get("spec").cloned(), justify(&class).await?);
            }
            let runs = evidence.passed.iter();
            let baselines = runs.clone().map(|run| run.spec.baseline.clone());
            let change = Change {
                at: format!("{:.0}", Timestamp::now()),
                by: by.clone(),
                from,
                to,
                runs: runs.map(|run| run.name.clone()).collect(),
                baselines: baselines.filter(|name| !name.is_empty()).collect(),
                overrode: trace::summary(&evidence.objections),
                reason: self.reason.clone().unwrap_or_default(),
            };
            let patch = self.patch(&class, &change)?;
            let params =
                PatchParams { field_manager: Some("polydra".into()), ..Default::default() };
            let written = classes.patch(&self.class, &params, &Patch::Merge(&patch)).await;
            match written.map_err(ApiError::from) {
                Ok(_) => return report(&subject, &change, items(&patch, "/spec/implementations")),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error).context(format!("cannot change {subject}")),
            }
        }
        bail!("{subject} was not changed, because something else keeps editing the class")
    }

    async fn read(&self, classes: &Api<DynamicObject>) -> Result<Value> {
        let name = &self.class;
        let class = classes.get_opt(name).await.map_err(ApiError::from);
        let class = class.with_context(|| format!("cannot read the {KIND} {name}"))?;
        let absent = || format!("the cluster has no {KIND} {name}; see polydra classes");
        Ok(json!(class.with_context(absent)?))
    }

    fn stage_in(&self, class: &Value) -> Result<Stage> {
        let (name, all) = (&self.implementation, items(class, "/spec/implementations"));
        let Some(found) = all.iter().find(|listed| text(listed, "/name") == name) else {
            let known = Vec::from_iter(all.iter().map(|listed| text(listed, "/name")));
            bail!("the class has no implementation {name}; it has [{}]", known.join(", "));
        };
        Ok(serde_json::from_value(text(found, "/stage").into())?)
    }

    /// A merge patch replaces the whole list, which is safe only with the resource version.
    fn patch(&self, class: &Value, change: &Change) -> Result<Value> {
        let name = &self.implementation;
        let mut implementations = items(class, "/spec/implementations").to_vec();
        for target in implementations.iter_mut().filter(|listed| text(listed, "/name") == name) {
            *field(target, &["stage"])? = change.to.as_str().into();
        }
        let metadata = json!({
            "resourceVersion": text(class, "/metadata/resourceVersion"),
            "annotations": {trace::annotation(name): trace::with(class, name, change)},
        });
        Ok(json!({"metadata": metadata, "spec": {"implementations": implementations}}))
    }
}

fn report(subject: &str, change: &Change, implementations: &[Value]) -> Result<()> {
    if !change.overrode.is_empty() {
        warn(&safe(&format!("forced, although {}", change.overrode)));
    }
    let is_validated = |listed: &Value| text(listed, "/stage") == Stage::Validated.as_str();
    if change.from == Stage::Validated && !implementations.iter().any(is_validated) {
        warn("the class has no validated implementation left, so its new pods will wait");
    }
    let (from, to) = (change.from.as_str(), change.to.as_str());
    let runs = change.runs.iter().map(|run| format!("  rests on acceptancerun/{}\n", safe(run)));
    files::print(&format!("{subject}: {from} -> {to}\n{}", String::from_iter(runs)))
}
