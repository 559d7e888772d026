//! `polydra quota`: limits that cover every DeviceClass of a class.
//!
//! A ResourceQuota counts each DeviceClass alone. So the total is divided among them, and those
//! that get no share have a limit of 0. Kueue can add them up, and only needs to be told which they
//! are.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use polydra_api::classes::{CLASS_LABEL, Spec, Stage, Variant};
use polydra_kubernetes::names::label;
use polydra_model::DRIVER;
use serde_json::{Value, json};

use crate::catalog::{self, Fleet};
use crate::terminal::warn;
use crate::{files, json};

/// Kueue's configuration allows this many mappings.
const MAX_MAPPINGS: usize = 16;
/// A mapping of Kueue's holds this many DeviceClasses.
const MAX_NAMES: usize = 8;
/// Kueue refuses a DeviceClass whose name is longer than this.
const MAX_NAME_BYTES: usize = 63;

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

    /// Also close the cluster's other Polydra DeviceClasses, which may reach the same devices
    #[arg(long, env = "POLYDRA_EXCLUSIVE")]
    exclusive: bool,

    /// The namespace to write into the ResourceQuota
    #[arg(short, long, env = "POLYDRA_NAMESPACE", value_parser = label)]
    namespace: Option<String>,

    /// Print the device-class mappings for Kueue's configuration instead
    #[arg(long, env = "POLYDRA_KUEUE", conflicts_with_all = ["devices", "share", "exclusive"])]
    kueue: bool,

    #[command(flatten)]
    catalog: catalog::Flags,
}

fn share(text: &str) -> Result<(String, u32), &'static str> {
    let read =
        || text.split_once('=').and_then(|(name, count)| Some((name.into(), count.parse().ok()?)));
    read().ok_or("expected impl.NAME=N or runtime.RUNTIME=N")
}

pub async fn run(args: &Args) -> Result<()> {
    let cluster = args.catalog.connect().await?;
    let mut classes = BTreeMap::new();
    for name in &args.classes {
        let class = args.catalog.class(cluster.as_ref(), name).await?;
        classes.insert(name.as_str(), class.context("without a cluster, give --class-file")?);
    }
    if args.kueue {
        let fleet = match &cluster {
            Some(cluster) => cluster.fleet().await.context("cannot list the cluster's devices")?,
            None => Fleet::new(),
        };
        return files::print(&files::yaml(&[kueue(&classes, &fleet)?])?);
    }
    let only = classes.first_key_value().filter(|_| classes.len() == 1);
    let (name, class) = only.context("a ResourceQuota is for one class; run this for each")?;
    let mut hard = divide(name, class, args.devices.unwrap_or(0), &args.share)?;
    if args.exclusive {
        let cluster = cluster.context("--exclusive needs the cluster")?;
        for other in cluster.device_classes().await.context("cannot list the DeviceClasses")? {
            if other.spec.can_select_our_devices() {
                hard.entry(other.metadata.name).or_insert(0);
            }
        }
    } else {
        warn(
            "other DeviceClasses may reach the same devices outside this quota; --exclusive \
             closes them",
        );
    }
    let key = |(class, count): (String, u32)| {
        (format!("{class}.deviceclass.resource.k8s.io/devices"), count.to_string())
    };
    let mut quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": name, "labels": {CLASS_LABEL: name}},
        "spec": {"hard": Value::from_iter(hard.into_iter().map(key))},
    });
    if let Some(namespace) = &args.namespace {
        *json::field(&mut quota, &["metadata", "namespace"])? = namespace.as_str().into();
    }
    files::print(&files::yaml(&[quota])?)
}

/// The limit of each of the class's DeviceClasses. The limits add up to `total`.
fn divide(
    name: &str,
    class: &Spec,
    total: u32,
    shares: &[(String, u32)],
) -> Result<BTreeMap<String, u32>> {
    let mut hard: BTreeMap<_, _> =
        class.variants().iter().map(|variant| (variant.name(name), 0)).collect();
    let known: Vec<_> =
        hard.keys().filter_map(|name| name.split_once('.')).map(|(_, variant)| variant).collect();
    let (known, mut rest) = (known.join(", "), total);
    for (variant, count) in shares {
        let limit = hard.get_mut(&format!("{name}.{variant}"));
        let limit = limit.with_context(|| format!("--share: {variant} is none of {known}"))?;
        rest = rest.checked_sub(*count).context("the shares add up to more than --devices")?;
        *limit += count;
    }
    hard.insert(name.into(), rest);
    Ok(hard)
}

/// The part of Kueue's configuration that maps each class to its DeviceClasses.
fn kueue(classes: &BTreeMap<&str, Spec>, fleet: &Fleet) -> Result<Value> {
    ensure!(classes.len() <= MAX_MAPPINGS, "Kueue takes at most {MAX_MAPPINGS} mappings");
    let mapping = |(name, class): (&&str, &Spec)| {
        let mut variants = class.variants();
        variants.sort_by_cached_key(|variant| rank(*variant, class, fleet));
        let (mut kept, mut left_out) = (Vec::new(), Vec::new());
        for device_class in variants.iter().map(|variant| variant.name(name)) {
            if kept.len() < MAX_NAMES && device_class.len() <= MAX_NAME_BYTES {
                kept.push(device_class);
            } else {
                left_out.push(device_class);
            }
        }
        if !left_out.is_empty() {
            warn(&format!(
                "a Kueue mapping holds {MAX_NAMES} names of up to {MAX_NAME_BYTES} bytes, so Kueue \
                 will admit no workload that claims {}",
                left_out.join(", ")
            ));
        }
        json!({"name": format!("{DRIVER}/{name}"), "deviceClassNames": kept})
    };
    Ok(json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "resources": {"deviceClassMappings": Vec::from_iter(classes.iter().map(mapping))},
    }))
}

/// Orders the variants for a mapping that has no room for all. Those that workloads are likelier to
/// need have a lower rank.
fn rank(variant: Variant, class: &Spec, fleet: &Fleet) -> u8 {
    let stage = |name| Some(class.implementation(name)?.stage);
    let (rules, mut devices) = (class.rules(), fleet.values().flat_map(BTreeMap::values));
    match variant {
        Variant::Whole => 0,
        // No other DeviceClass reaches a canary's devices.
        Variant::Implementation(name) if stage(name) == Some(Stage::Canary) => 1,
        _ if devices.any(|device| rules.selects(variant, device)) => 2,
        Variant::Implementation(name) if stage(name) == Some(Stage::Validated) => 3,
        Variant::Runtime(_) => 4,
        Variant::Implementation(_) => 5,
    }
}
