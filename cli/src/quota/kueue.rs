//! The part of Kueue's configuration that charges every name for a class's devices to one resource.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use polydra_api::classes::{Attributes, Spec, Stage, Variant};
use polydra_api::placement::RESOURCE_PREFIX;
use polydra_kubernetes::objects::DeviceClass;
use polydra_model::DRIVER;
use serde_json::{Value, json};

use super::memory;
use crate::catalog::{Cluster, Fleet};
use crate::json;
use crate::terminal::warn;

/// Kueue's configuration allows this many mappings.
const MAX_MAPPINGS: usize = 16;
/// A mapping of Kueue's holds this many DeviceClasses.
const MAX_NAMES: usize = 8;
/// Kueue refuses a DeviceClass whose name is longer than this.
const MAX_NAME_BYTES: usize = 63;

/// What Kueue charges a workload for.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Devices,
    /// The bytes of each device's capacity `memory`. Kueue can read that only for a claim template.
    Memory,
}

/// What the cluster has. It is empty without a cluster.
#[derive(Default)]
pub struct Hardware {
    fleet: Fleet,
    device_classes: Vec<DeviceClass>,
}

impl Hardware {
    pub async fn read(cluster: Option<&Cluster>) -> Result<Self> {
        let Some(cluster) = cluster else {
            return Ok(Self::default());
        };
        let fleet = cluster.fleet().await.context("cannot list the cluster's devices")?;
        let classes = cluster.device_classes().await.context("cannot list the DeviceClasses")?;
        Ok(Self { fleet, device_classes: classes })
    }

    fn devices(&self) -> impl Iterator<Item = &Attributes> {
        self.fleet.values().flat_map(BTreeMap::values)
    }

    /// The extended resources under which a pod can ask for the class's validated devices.
    fn resources_of(&self, class: &Spec) -> BTreeSet<&str> {
        let rules = class.rules();
        let selected = self.devices().filter(|device| rules.selects(Variant::Whole, device));
        selected.map(|device| device.text("resourceName")).filter(|name| !name.is_empty()).collect()
    }

    /// The DeviceClasses that serve an extended resource through DRA.
    fn serving(&self, resource: &str) -> Vec<String> {
        let serving = (self.device_classes.iter())
            .filter(|class| class.spec.extended_resource_name == resource);
        serving.map(|class| class.metadata.name.clone()).collect()
    }
}

/// The configuration, and then any objects that the cluster needs with it. Kueue charges a vendor's
/// resource to one class, so the earliest of `classes` that has such devices gets it.
pub fn configuration(
    classes: &[(&str, Spec)],
    hardware: &Hardware,
    unit: Unit,
) -> Result<Vec<Value>> {
    ensure!(classes.len() <= MAX_MAPPINGS, "Kueue takes at most {MAX_MAPPINGS} mappings");
    let (mut mappings, mut transformations) = (Vec::new(), Vec::new());
    let (mut charged_to, mut measured) = (BTreeMap::new(), Vec::new());
    for (name, class) in classes {
        if unit == Unit::Memory && memory::can_measure(class) {
            let names = device_classes(name, class, Vec::new(), hardware);
            mappings.push(memory::mapping(name, &names));
            measured.extend(names);
            continue;
        }
        let charged = format!("{DRIVER}/{name}");
        if unit == Unit::Memory {
            warn(&format!(
                "Kueue cannot measure the shares of {name}, so {charged} counts devices"
            ));
        }
        // Kueue reads a Job's template, which still has the limit that each pod gives up.
        let mut inputs = ["", ".gpu"].map(|end| format!("{RESOURCE_PREFIX}{name}{end}")).to_vec();
        let mut vendors_classes = Vec::new();
        let resources = hardware.resources_of(class);
        if resources.is_empty() {
            warn(&format!(
                "no device of {name} is known, so no vendor's resource is charged to it"
            ));
        }
        for resource in resources {
            let first = *charged_to.entry(resource).or_insert(name);
            // A resource that has both a DeviceClass and a transformation would be charged twice.
            match hardware.serving(resource) {
                _ if first != name => {
                    warn(&format!("{resource} is charged to {first}, not {name}"))
                }
                serving if serving.is_empty() => inputs.push(resource.into()),
                serving => vendors_classes.extend(serving),
            }
        }
        transformations.extend(inputs.iter().map(
            |input| json!({"input": input, "strategy": "Replace", "outputs": {&charged: "1"}}),
        ));
        let names = device_classes(name, class, vendors_classes, hardware);
        mappings.push(json!({"name": charged, "deviceClassNames": names}));
    }
    let mut configuration = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "resources": {"deviceClassMappings": mappings, "transformations": transformations},
    });
    if measured.is_empty() {
        return Ok(vec![configuration]);
    }
    warn("apply the policy that follows the configuration, or a tenant can choose what it pays");
    let gates = json!({"KueueDRAIntegrationConsumableCapacity": true});
    *json::field(&mut configuration, &["featureGates"])? = gates;
    Ok([configuration].into_iter().chain(memory::policy(&measured)).collect())
}

/// As many of the class's DeviceClasses and the vendors' as a mapping has room for.
fn device_classes(
    name: &str,
    class: &Spec,
    vendors_classes: Vec<String>,
    hardware: &Hardware,
) -> Vec<String> {
    let variants = class.variants().into_iter();
    let ranked = variants.map(|variant| (need(variant, class, hardware), variant.name(name)));
    let mut ranked = Vec::from_iter(ranked);
    ranked.extend(vendors_classes.into_iter().map(|name| (Need::VendorsResource, name)));
    ranked.sort_by_key(|(need, _)| *need);
    let (mut kept, mut left_out) = (Vec::new(), Vec::new());
    for (_, device_class) in ranked {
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
    kept
}

/// Why workloads may need a DeviceClass, with the likeliest reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Whole,
    /// No other DeviceClass reaches a canary's devices.
    Canary,
    VendorsResource,
    HasDevices,
    Validated,
    Runtime,
    Retired,
}

fn need(variant: Variant, class: &Spec, hardware: &Hardware) -> Need {
    let stage = |name| Some(class.implementation(name)?.stage);
    let rules = class.rules();
    match variant {
        Variant::Whole => Need::Whole,
        Variant::Implementation(name) if stage(name) == Some(Stage::Canary) => Need::Canary,
        _ if hardware.devices().any(|device| rules.selects(variant, device)) => Need::HasDevices,
        Variant::Implementation(name) if stage(name) == Some(Stage::Validated) => Need::Validated,
        Variant::Runtime(_) => Need::Runtime,
        Variant::Implementation(_) => Need::Retired,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendors_resource_with_no_device_class_is_transformed_for_one_class() {
        let validated = json!([{"name": "h100", "model": "h100", "stage": "validated"}]);
        let class = || serde_json::from_value(json!({"implementations": validated})).unwrap();
        let mut device = Attributes::from(&polydra_model::Device::new("acme", "a"));
        for (name, text) in [("model", "h100"), ("resourceName", "acme.com/gpu")] {
            device.0.insert(name.into(), polydra_model::Value::String(text.into()));
        }
        let fleet = Fleet::from([("node".into(), [("a".into(), device)].into())]);
        let hardware = Hardware { fleet, device_classes: Vec::new() };
        let classes = [("second", class()), ("first", class())];
        let written = configuration(&classes, &hardware, Unit::Devices).unwrap();
        let all = written[0]["resources"]["transformations"].as_array().unwrap().iter();
        let vendors = all.filter(|transformation| transformation["input"] == "acme.com/gpu");
        let outputs = Vec::from_iter(vendors.map(|transformation| &transformation["outputs"]));
        assert_eq!(outputs, [&json!({"polydra.dev/second": "1"})]);
    }
}
