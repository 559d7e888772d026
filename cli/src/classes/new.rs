//! `polydra new-class`: prints a class whose implementations are the models that the cluster has.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kube::Resource;
use polydra_api::classes::{
    AcceleratorClass, Capabilities, Implementation, KIND, MAX_IMPLEMENTATIONS, Spec, Stage, Variant,
};
use polydra_kubernetes::names::{digest, label, to_label};
use serde::Serialize;
use serde_json::{Value, json};

use crate::catalog::{Cluster, Fleet};
use crate::{cluster, files, terminal};

/// Leaves room in a DNS label for the suffix that tells two models of one name apart.
const NAME_LENGTH: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the new AcceleratorClass
    #[arg(value_name = "NAME", value_parser = label)]
    name: String,

    /// Take this class's capabilities, and only the models that have them [default: every model]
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
    let capabilities = match like {
        Some(like) => cluster.class(like).await?.capabilities,
        None => Capabilities::default(),
    };
    let fleet = cluster.fleet().await.context("cannot list the cluster's devices")?;
    ensure!(!fleet.is_empty(), "the cluster offers no device through DRA; see polydra doctor");
    let models = models(&fleet, &capabilities);
    let wanted = like
        .as_ref()
        .map_or("is whole and unshared".into(), |like| format!("has the capabilities of {like}"));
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
    let spec = Spec { capabilities, implementations, ..Spec::default() };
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

/// The vendor and model of each device that a class with these capabilities could take.
fn models<'a>(fleet: &'a Fleet, capabilities: &Capabilities) -> BTreeSet<(&'a str, &'a str)> {
    let capabilities = capabilities.clone();
    let any = Spec { capabilities, any_implementation: true, ..Spec::default() };
    let rules = any.rules();
    let devices = fleet.values().flat_map(|devices| devices.values());
    let capable = devices.filter(|device| rules.selects(Variant::Whole, device));
    let models = capable.map(|device| (device.text("vendor"), device.text("model")));
    models.filter(|(vendor, model)| !vendor.is_empty() && !model.is_empty()).collect()
}

/// Being present says nothing of whether a model works, so none starts as validated.
fn canaries(models: &BTreeSet<(&str, &str)>, namespaces: &[String]) -> Vec<Implementation> {
    let canary = |&(vendor, model): &(&str, &str)| {
        let plain = to_label(model, NAME_LENGTH);
        let namesakes = models.iter().filter(|(_, other)| to_label(other, NAME_LENGTH) == plain);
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
            ..Implementation::default()
        }
    };
    models.iter().map(canary).collect()
}
