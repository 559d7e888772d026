//! `polydra quota`: a ResourceQuota for a class, or Kueue's configuration for several.
//!
//! A ResourceQuota lists only the names that the namespace may use. The chart's admission policies
//! refuse every other name for an accelerator, so the quota stays right when a class changes.

mod kueue;
mod memory;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use polydra_api::classes::{CLASS_LABEL, Spec, Variant};
use polydra_api::placement::RESOURCE_PREFIX;
use polydra_kubernetes::names::label;
use serde_json::{Value, json};

use crate::catalog::{self, Cluster};
use crate::{files, json};

#[derive(clap::Args)]
pub struct Args {
    /// The AcceleratorClass; with --kueue, one or more
    #[arg(value_name = "CLASS", required = true, value_parser = label)]
    classes: Vec<String>,

    /// How many devices of the class the namespace may claim in all
    #[arg(long, env = "POLYDRA_DEVICES", value_name = "N", required_unless_present = "kueue")]
    devices: Option<u32>,

    /// Set some of them aside for a variant, as impl.NAME=N or runtime.RUNTIME=N
    #[arg(long, env = "POLYDRA_SHARE", value_name = "VARIANT=N")]
    #[arg(value_delimiter = ',', value_parser = share)]
    share: Vec<(String, u32)>,

    /// Allow N more devices under another class, or under a vendor's extended resource
    #[arg(long, env = "POLYDRA_ALSO", value_name = "NAME=N")]
    #[arg(value_delimiter = ',', value_parser = other_limit)]
    also: Vec<(String, u32)>,

    /// Write a limit of 0 for the cluster's other Polydra DeviceClasses, which the chart's
    /// policies close anyway
    #[arg(long, env = "POLYDRA_EXCLUSIVE")]
    exclusive: bool,

    /// The namespace to write into the ResourceQuota
    #[arg(short, long, env = "POLYDRA_NAMESPACE", value_parser = label)]
    namespace: Option<String>,

    /// Print the resources for Kueue's configuration instead
    #[arg(long, env = "POLYDRA_KUEUE")]
    #[arg(conflicts_with_all = ["devices", "share", "also", "exclusive"])]
    kueue: bool,

    /// With --kueue, charge each device's memory, so that a partition costs less than a whole GPU
    #[arg(long, env = "POLYDRA_BY_MEMORY", conflicts_with = "devices")]
    by_memory: bool,

    #[command(flatten)]
    catalog: catalog::Flags,
}

fn name_and_count(text: &str) -> Option<(String, u32)> {
    text.split_once('=').and_then(|(name, count)| Some((name.into(), count.parse().ok()?)))
}

fn share(text: &str) -> Result<(String, u32), &'static str> {
    name_and_count(text).ok_or("expected impl.NAME=N or runtime.RUNTIME=N")
}

/// Reads `NAME=N` as a key of a ResourceQuota and its limit.
fn other_limit(text: &str) -> Result<(String, u32), &'static str> {
    const EXPECTED: &str = "expected CLASS=N or RESOURCE=N, such as large-gpu=2";
    let (name, count) = name_and_count(text).ok_or(EXPECTED)?;
    let is_subdomain = |name: &str| name.split('.').all(|part| label(part).is_ok());
    let key = match name.split_once('/') {
        _ if name.starts_with(RESOURCE_PREFIX) => {
            return Err("give the class's name alone, without class.polydra.dev/");
        }
        None if is_subdomain(&name) => class_key(&name),
        Some((domain, _)) if domain.starts_with("requests.") || domain.starts_with("limits.") => {
            return Err("give the resource's name alone, without requests. or limits.");
        }
        Some((domain, resource)) if is_subdomain(domain) && !resource.is_empty() => {
            resource_key(&name)
        }
        _ => return Err(EXPECTED),
    };
    Ok((key, count))
}

fn class_key(device_class: &str) -> String {
    format!("{device_class}.deviceclass.resource.k8s.io/devices")
}

fn resource_key(resource: &str) -> String {
    format!("requests.{resource}")
}

pub async fn run(args: &Args) -> Result<()> {
    let cluster = args.catalog.connect().await?;
    let mut classes = Vec::new();
    for name in &args.classes {
        if classes.iter().all(|(earlier, _)| earlier != name) {
            let class = args.catalog.class(cluster.as_ref(), name).await?;
            classes.push((name.as_str(), class.context("without a cluster, give --class-file")?));
        }
    }
    let documents = if args.kueue {
        let unit = if args.by_memory { kueue::Unit::Memory } else { kueue::Unit::Devices };
        kueue::configuration(&classes, &kueue::Hardware::read(cluster.as_ref()).await?, unit)?
    } else {
        let only = classes.first().filter(|_| classes.len() == 1);
        let (name, class) = only.context("give one class, and each other one as --also CLASS=N")?;
        vec![resource_quota(args, name, class, cluster.as_ref()).await?]
    };
    files::print(&files::yaml(&documents)?)
}

async fn resource_quota(
    args: &Args,
    name: &str,
    class: &Spec,
    cluster: Option<&Cluster>,
) -> Result<Value> {
    let mut hard = divide(name, class, args.devices.unwrap_or(0), &args.share)?;
    for (key, count) in &args.also {
        ensure!(hard.insert(key.clone(), *count).is_none(), "--also: {key} has two limits");
    }
    if args.exclusive {
        let cluster = cluster.context("--exclusive needs the cluster")?;
        for other in cluster.device_classes().await.context("cannot list the DeviceClasses")? {
            // A limit of 0 would refuse the scheduler's claims for a resource that is allowed.
            let is_allowed = hard.contains_key(&resource_key(&other.spec.extended_resource_name));
            if other.spec.can_select_our_devices() && !is_allowed {
                hard.entry(class_key(&other.metadata.name)).or_insert(0);
            }
        }
    }
    let hard = hard.into_iter().map(|(key, count)| (key, count.to_string()));
    let mut quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": name, "labels": {CLASS_LABEL: name}},
        "spec": {"hard": Value::from_iter(hard)},
    });
    if let Some(namespace) = &args.namespace {
        *json::field(&mut quota, &["metadata", "namespace"])? = namespace.as_str().into();
    }
    Ok(quota)
}

/// The limits of the class and of each variant that has a share, by key. A ResourceQuota counts
/// each DeviceClass alone, so they add up to `total`.
fn divide(
    name: &str,
    class: &Spec,
    total: u32,
    shares: &[(String, u32)],
) -> Result<BTreeMap<String, u32>> {
    let variants = class.variants().into_iter().filter(|variant| *variant != Variant::Whole);
    let mut names = Vec::from_iter(variants.map(|variant| variant.name(name)));
    names.sort();
    let known = Vec::from_iter(names.iter().filter_map(|name| Some(name.split_once('.')?.1)));
    let (mut hard, mut rest) = (BTreeMap::new(), total);
    for (variant, count) in shares {
        let is_known = known.contains(&variant.as_str());
        ensure!(is_known, "--share: {variant} is none of {}", known.join(", "));
        rest = rest.checked_sub(*count).context("the shares add up to more than --devices")?;
        *hard.entry(class_key(&format!("{name}.{variant}"))).or_insert(0) += count;
    }
    hard.insert(class_key(name), rest);
    Ok(hard)
}
