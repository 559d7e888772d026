//! `polydra quota`: limits that cover every DeviceClass of a class.
//!
//! A ResourceQuota counts each DeviceClass alone. So the total is divided among them, and those
//! that get no share are closed. Kueue can sum them, and only needs to be told which they are.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use polydra_api::classes::{CLASS_LABEL, Spec, Stage, Variant};
use polydra_model::DRIVER;
use serde_json::{Value, json};

use crate::catalog::{self, Fleet, label};
use crate::files::{self, warn};

/// What Kueue's configuration allows: mappings, DeviceClasses in each, and bytes in their names.
const KUEUE_LIMITS: (usize, usize, usize) = (16, 8, 63);

#[derive(clap::Args)]
pub struct Args {
    /// The AcceleratorClass; with --kueue, one or more
    #[arg(value_name = "CLASS", required = true, value_parser = label)]
    classes: Vec<String>,

    /// How many devices of the class the namespace may claim in all
    #[arg(long, env = "POLYDRA_DEVICES", value_name = "N", required_unless_present = "kueue")]
    devices: Option<u32>,

    /// Set some of them aside for a variant, as impl.NAME=N or runtime.RUNTIME=N
    #[arg(long, env = "POLYDRA_SHARE", value_name = "VARIANT=N", value_delimiter = ',', value_parser = share)]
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
        let all = cluster.all("DeviceClass", Default::default()).await;
        for other in all.context("cannot list the DeviceClasses")? {
            let selectors = other.data.pointer("/spec/selectors");
            if selectors.is_none_or(|all| all.to_string().contains(DRIVER)) {
                hard.entry(other.name_any()).or_insert(0);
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
        *files::field(&mut quota, &["metadata", "namespace"])? = namespace.as_str().into();
    }
    files::print(&files::yaml(&[quota])?)
}

/// The limit of each DeviceClass. They add up to `total`.
fn divide(
    name: &str,
    class: &Spec,
    total: u32,
    shares: &[(String, u32)],
) -> Result<BTreeMap<String, u32>> {
    let mut hard: BTreeMap<_, _> = class.variants().iter().map(|own| (own.name(name), 0)).collect();
    let known: Vec<_> =
        hard.keys().filter_map(|own| own.split_once('.')).map(|own| own.1).collect();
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

fn kueue(classes: &BTreeMap<&str, Spec>, fleet: &Fleet) -> Result<Value> {
    let (max_mappings, max_names, max_bytes) = KUEUE_LIMITS;
    ensure!(classes.len() <= max_mappings, "Kueue takes at most {max_mappings} mappings");
    let mapping = |(name, class): (&&str, &Spec)| {
        let mut variants = class.variants();
        variants.sort_by_cached_key(|variant| rank(*variant, class, fleet));
        let (mut kept, mut left) = (Vec::new(), Vec::new());
        for own in variants.iter().map(|variant| variant.name(name)) {
            if kept.len() < max_names && own.len() <= max_bytes { &mut kept } else { &mut left }
                .push(own);
        }
        if !left.is_empty() {
            warn(&format!(
                "a Kueue mapping holds {max_names} names of up to {max_bytes} bytes, so Kueue \
                 will admit no workload that claims {}",
                left.join(", ")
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

/// Lower for the variants that workloads are likelier to need.
fn rank(variant: Variant, class: &Spec, fleet: &Fleet) -> u8 {
    let stage =
        |name| class.implementations.iter().find(|own| own.name == name).map(|own| own.stage);
    let (rules, mut devices) = (class.rules(), fleet.values().flat_map(|own| own.values()));
    match variant {
        Variant::Whole => 0,
        // Nothing else reaches a canary.
        Variant::Implementation(name) if stage(name) == Some(Stage::Canary) => 1,
        _ if devices.any(|own| rules.selects(variant, own)) => 2,
        Variant::Implementation(name) if stage(name) == Some(Stage::Validated) => 3,
        Variant::Runtime(_) => 4,
        Variant::Implementation(_) => 5,
    }
}
