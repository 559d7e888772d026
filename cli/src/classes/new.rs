//! `polydra new-class`: prints a class whose implementations are the models that the cluster has.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kube::Resource;
use polydra_api::classes::{
    AcceleratorClass, Implementation, KIND, MAX_IMPLEMENTATIONS, Spec, Stage,
};
use polydra_kubernetes::names::{digest, label, to_label};
use serde::Serialize;
use serde_json::{Value, json};

use super::starting_point::StartingPoint;
use crate::catalog::{Cluster, Fleet};
use crate::{cluster, files, terminal};

/// Leaves room in a DNS label for the suffix that tells two models of one name apart.
const NAME_LENGTH: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the new AcceleratorClass. high-memory-training, cost-optimized-inference and
    /// edge-inference come with capabilities
    #[arg(value_name = "NAME", value_parser = label)]
    name: String,

    /// Take the capabilities of this class in the cluster, or else of one of those three, and only
    /// the models that have them
    #[arg(long, env = "POLYDRA_LIKE", value_name = "CLASS", value_parser = label)]
    like: Option<String>,

    /// The namespaces that may try the canaries [default: the context's]
    #[arg(long, env = "POLYDRA_PILOT", value_name = "NAMESPACE", value_parser = label)]
    #[arg(value_delimiter = ',')]
    pilot: Vec<String>,

    #[command(flatten)]
    cluster: cluster::Flags,
}

/// The admin goes on to edit this, so its fields keep the order in which people write them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Value,
    spec: &'a Spec,
}

pub async fn run(Args { name, like, pilot, cluster }: &Args) -> Result<()> {
    let cluster = Cluster::new(cluster.connect().await?).await?;
    let (start, wanted) = starting_point(&cluster, name, like.as_deref()).await?;
    let fleet = cluster.fleet().await.context("cannot list the cluster's devices")?;
    ensure!(!fleet.is_empty(), "the cluster offers no device through DRA; see polydra doctor");
    let models = models(&fleet, &start);
    ensure!(!models.is_empty(), "no device of a known model {wanted}; see polydra devices");
    ensure!(
        models.len() <= MAX_IMPLEMENTATIONS,
        "the cluster has {} such models, and a class takes {MAX_IMPLEMENTATIONS}; narrow them with \
         --like",
        models.len()
    );
    let home = [cluster.client.default_namespace().to_owned()];
    let namespaces = if pilot.is_empty() { &home[..] } else { pilot };
    let implementations = canaries(&models, namespaces);
    let spec = Spec { capabilities: start.capabilities, implementations, ..Spec::default() };
    let api_version = &AcceleratorClass::api_version(&());
    let manifest =
        Manifest { api_version, kind: KIND, metadata: json!({"name": name}), spec: &spec };
    files::print(&serde_saphyr::to_string(&manifest)?)?;
    terminal::note(&[format!(
        "each model is a canary for {}; try it with polydra accept, then run polydra promote",
        namespaces.join(", ")
    )]);
    Ok(())
}

/// What the class starts from, and the words for a device that suits it.
async fn starting_point(
    cluster: &Cluster,
    name: &str,
    like: Option<&str>,
) -> Result<(StartingPoint, String)> {
    let start = match like {
        None => StartingPoint::named(name),
        Some(like) => Some(match (cluster.find_class(like).await?, StartingPoint::named(like)) {
            (Some(class), _) => class.capabilities.into(),
            (None, Some(start)) => start,
            (None, None) => bail!("the cluster has no {KIND} {like}; see polydra classes"),
        }),
    };
    Ok(match start {
        Some(start) => (start, format!("has the capabilities of {}", like.unwrap_or(name))),
        None => (StartingPoint::default(), "is whole and unshared".into()),
    })
}

/// The limits of an implementation, by its vendor and model.
type Models<'a> = BTreeMap<(&'a str, &'a str), Implementation>;

/// Each model of which the fleet has a device that suits the starting point.
fn models<'a>(fleet: &'a Fleet, start: &StartingPoint) -> Models<'a> {
    let widest = start.widest_class();
    let (rules, mut models) = (widest.rules(), Models::new());
    for device in fleet.values().flat_map(BTreeMap::values) {
        let (vendor, model) = (device.text("vendor"), device.text("model"));
        let is_known = !vendor.is_empty() && !model.is_empty();
        let Some(limits) = rules.implementation_of(device).filter(|_| is_known) else { continue };
        // A class whose implementations all name their runtime gets no DeviceClass for any other.
        let runtime = label(device.text("runtime")).ok();
        let listed = (models.entry((vendor, model)))
            .or_insert_with(|| Implementation { runtime: runtime.clone(), ..limits.clone() });
        listed.runtime.take_if(|first| Some(&*first) != runtime.as_ref());
    }
    models
}

/// Being present says nothing of whether a model works, so none starts as validated.
fn canaries(models: &Models, namespaces: &[String]) -> Vec<Implementation> {
    let canary = |(&(vendor, model), limits): (&(&str, &str), &Implementation)| {
        let plain = to_label(model, NAME_LENGTH);
        let namesakes = models.keys().filter(|(_, other)| to_label(other, NAME_LENGTH) == plain);
        let name = if namesakes.count() == 1 && !plain.is_empty() {
            plain
        } else {
            to_label(&format!("{plain}-{}", digest(&format!("{vendor} {model}"), 3)), 63)
        };
        Implementation {
            name,
            stage: Stage::Canary,
            namespaces: namespaces.to_vec(),
            vendor: Some(vendor.into()),
            model: Some(model.into()),
            ..limits.clone()
        }
    };
    models.iter().map(canary).collect()
}
