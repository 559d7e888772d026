//! `polydra claim`: checks a request, and writes what a pod needs in order to get its devices.
//!
//! ```text
//! flags, file ─► request ─► plan ─► template
//!        class, fleet ─► fit ─┘ └─► pod ─► into
//! ```
//!
//! With `--into`, the pods carry the request and wait for the controller to place their job. A
//! ResourceClaimTemplate needs no controller. Neither form names hardware, so both stay right as
//! implementations join and leave the class.

mod args;
mod fit;
mod host;
mod into;
mod plan;
pub mod pod;
mod template;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail};
use polydra_kubernetes::{ApiError, ApiVersion};
use serde_json::json;

pub use args::Args;
pub use plan::Plan;

use crate::files;
use crate::terminal::warn;
use into::Workloads;

pub async fn run(args: &Args) -> Result<()> {
    let workloads = args.into.as_deref().map(|path| Workloads::read(path, args)).transpose()?;
    let mut request = args.request(|| workloads.as_ref().map_or(Ok(1), Workloads::count))?;
    let mut is_template = args.wants_template();
    if let Some(workloads) = &workloads {
        workloads.keep_runtime(&mut request)?;
        if workloads.is_queued && !is_template {
            warn(
                "Kueue counts devices by their template, so this is as with --template: a job's \
                 pods may get different hardware, unless --model or --implementation names one",
            );
            is_template = true;
        }
    }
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
    let plan = match is_template {
        true => Plan::new(&request, class.as_ref(), fleet.as_ref(), version, release)?,
        false => Plan::for_placement(&request, class.as_ref(), fleet.as_ref())?,
    };
    match &plan.obstacle {
        Some(obstacle) if args.force => warn(&obstacle.to_string()),
        Some(obstacle) => bail!("{obstacle}. For hardware that is yet to come, give --force"),
        None => {}
    }
    plan.warnings.iter().for_each(|text| warn(text));
    let name = args.name.clone().unwrap_or_else(|| plan.name());
    files::print(&match workloads {
        Some(workloads) => workloads.render(args, &plan, is_template.then_some(&name))?,
        None => render(args, &plan, &name)?,
    })
}

/// The template, and the lines that a pod needs in order to use it.
fn render(args: &Args, plan: &Plan, name: &str) -> Result<String> {
    let mut spec = json!({"containers": [{"name": args.container.as_deref().unwrap_or("main")}]});
    pod::attach(&mut spec, None, plan, name)?;
    let fragment = files::yaml(&[json!({"spec": spec})])?;
    if args.pod {
        return Ok(fragment);
    }
    let comment: String = fragment.lines().map(|line| format!("#   {line}\n")).collect();
    let template = files::yaml(&[plan.template(name, args.namespace.as_deref())])?;
    Ok(format!("{template}# In the pod:\n{comment}"))
}
