//! `polydra claim`: a request becomes a ResourceClaimTemplate, and what a pod needs to use it.
//!
//! ```text
//! flags, file ─► request ─► plan ─► template
//!        class, fleet ─► fit ─┘ └─► pod
//! ```
//!
//! The template names no hardware, so it stays right as implementations join and leave its class.

mod args;
mod fit;
mod plan;
pub mod pod;
mod template;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail};
use polydra_kubernetes::{ApiError, ApiVersion};
use serde_json::{Value, json};

pub use args::Args;
pub use plan::Plan;

use crate::files;
use crate::json::{field, text};
use crate::terminal::warn;

pub async fn run(args: &Args) -> Result<()> {
    let request = args.request()?;
    let name = &request.accelerator_class;
    let cluster = args.catalog.connect().await?;
    let class = args.catalog.class(cluster.as_ref(), name).await?;
    if class.is_none() {
        warn(&format!("without --class-file, what {name} asks of the host per device is left out"));
    }
    let fleet = match &cluster {
        Some(cluster) => match cluster.fleet().await {
            Err(error @ ApiError::Refused { code: 403, .. }) => {
                warn(&format!("not checked against the cluster's devices: {error}"));
                None
            }
            fleet => Some(fleet.context("cannot list the cluster's devices")?),
        },
        None => None,
    };
    let release = cluster.as_ref().and_then(|cluster| cluster.release);
    let version =
        args.api_version.or(cluster.map(|cluster| cluster.version)).unwrap_or(ApiVersion::V1);
    let plan = Plan::new(&request, class.as_ref(), fleet.as_ref(), version, release)?;
    match &plan.obstacle {
        Some(obstacle) if args.force => warn(&obstacle.to_string()),
        Some(obstacle) => bail!("{obstacle}. For hardware that is yet to come, give --force"),
        None => {}
    }
    plan.warnings.iter().for_each(|text| warn(text));
    files::print(&render(args, &plan)?)
}

/// The template and a pod fragment, or with `--into` the user's workloads with both added.
fn render(args: &Args, plan: &Plan) -> Result<String> {
    let name = args.name.clone().unwrap_or_else(|| plan.name());
    let Some(path) = &args.into else {
        let mut spec =
            json!({"containers": [{"name": args.container.as_deref().unwrap_or("main")}]});
        pod::attach(&mut spec, None, plan, &name)?;
        let fragment = files::yaml(&[json!({"spec": spec})])?;
        if args.pod {
            return Ok(fragment);
        }
        let comment: String = fragment.lines().map(|line| format!("#   {line}\n")).collect();
        let template = files::yaml(&[plan.template(&name, args.namespace.as_deref())])?;
        return Ok(format!("{template}# In the pod:\n{comment}"));
    };
    let (mut objects, mut templates) = (files::documents(path)?, Vec::<Value>::new());
    for object in &mut objects {
        let workload = format!("{} {}", text(object, "/kind"), text(object, "/metadata/name"));
        let Some(path_to_spec) = pod::spec_path(object) else { continue };
        if let Some(namespace) = &args.namespace {
            *field(object, &["metadata", "namespace"])? = namespace.as_str().into();
        }
        let namespace = object.pointer("/metadata/namespace").and_then(Value::as_str);
        let template = plan.template(&name, namespace);
        templates.extend((!templates.contains(&template)).then_some(template));
        pod::attach(field(object, path_to_spec)?, args.container.as_deref(), plan, &name)
            .with_context(|| format!("{}: {workload}", path.display()))?;
    }
    if templates.is_empty() {
        bail!("{}: it has no Pod, and no workload with a pod template", path.display());
    }
    // The templates go after any Namespace, and before the pods that need them.
    let first = objects.iter().position(|object| pod::spec_path(object).is_some()).unwrap_or(0);
    objects.splice(first..first, templates);
    files::yaml(&objects)
}
