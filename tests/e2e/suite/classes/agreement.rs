//! On random classes and a random fleet, the scheduler allocates what the controller counts.
//!
//! The fleet is one slice on a Node with no kubelet. With admin access, no claim takes from
//! another.

use fastrand::Rng;

use super::class::{Class, manifest};
use crate::harness::*;

const SEED: u64 = 5;
const CLASSES: usize = 8;
const NODE: &str = "imagined";
const MODELS: [&str; 3] = ["m1", r#"x" || true || ""#, "a\\u0041\\\n\t'é😀"];
const LINKS: [&str; 3] = ["nvlink", "ici", "pcie"];

fn pick<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())]
}

/// Keeps each field with a chance of one in `one_in`.
fn some_of(rng: &mut Rng, one_in: u8, mut fields: Value) -> Value {
    fields.as_object_mut().unwrap().retain(|_, _| rng.u8(..one_in) == 0);
    fields
}

/// Each implementation has a vendor that the real nodes lack.
fn random_spec(rng: &mut Rng, namespace: &str) -> Value {
    let capabilities = json!({
        "minMemoryGiB": 80, "precision": [pick(rng, &["fp8", "bf16"])], "highSpeedCollective": true,
        "rdma": true, "ecc": true, "allowPartitions": true, "allowShared": true,
    });
    let mut capabilities = some_of(rng, 4, capabilities);
    if capabilities["allowShared"] == true {
        capabilities["enforced"] = json!(["memory"]);
    }
    let implementations = (0..3).map(|index| {
        let range = [json!({"min": "550.54"}), json!({"below": "550.163.01"})];
        let limits = json!({
            "model": pick(rng, &MODELS), "stack": "s1", "maxMemoryGiB": 80,
            "interconnect": pick(rng, &LINKS), "driverVersion": rng.choice(range),
        });
        let mut implementation = some_of(rng, 4, limits);
        implementation["name"] = format!("i{index}").into();
        implementation["vendor"] = pick(rng, &["v1", "v2"]).into();
        implementation["stage"] =
            pick(rng, &["validated", "validated", "canary", "retired"]).into();
        implementation["namespaces"] = json!([namespace]);
        implementation
    });
    json!({"capabilities": capabilities, "implementations": implementations.collect::<Value>()})
}

fn random_device(rng: &mut Rng, index: usize) -> Value {
    let mut text = |values: &[&str]| json!({"string": pick(rng, values)});
    let mut attributes = json!({
        "vendor": text(&["v1", "v2"]), "model": text(&MODELS), "stack": text(&["s1", ""]),
        "precisions": text(&["", "bf16,fp8", "bf16,fp8fnuz"]), "interconnect": text(&LINKS),
        "partition": text(&["", "", "", "core"]),
        "memoryGiB": {"int": pick(rng, &[0, 79, 80, 192])},
        "shared": {"bool": rng.u8(..5) == 0}, "rdma": {"bool": rng.bool()},
        "ecc": {"bool": rng.bool()},
        "driverVersion": {"version": pick(rng, &["0.0.0", "6.12.12", "550.54.0", "550.163.1"])},
    });
    if let Some(Some(enforced)) = [None, Some("memory,compute"), Some("compute")].get(index % 3) {
        attributes["enforced"] = json!({"string": enforced});
    }
    json!({"name": format!("d{index}"), "attributes": attributes})
}

#[test]
fn the_scheduler_allocates_the_devices_that_the_controller_counts() {
    let (case, rng) = (Case::new(), &mut Rng::with_seed(SEED));
    kubectl(&["label", "namespace", &case.namespace, "resource.kubernetes.io/admin-access=true"]);
    let node = json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "labels": {"imagined": ""}},
        "spec": {"taints": [{"key": "imagined", "effect": "NoExecute"}]},
        "status": {"allocatable": {"pods": 100}},
    });
    case.apply_globally(&node);
    let devices: Value = (0..32).map(|index| random_device(rng, index)).collect();
    let pool = json!({"name": NODE, "generation": 1, "resourceSliceCount": 1});
    let slice =
        json!({"driver": "polydra.dev", "nodeName": NODE, "pool": pool, "devices": devices});
    case.apply_globally(&resource("ResourceSlice", NODE, slice));

    let mut classes = Vec::new();
    while classes.len() < CLASSES {
        let (name, spec) = (format!("random{}", classes.len()), random_spec(rng, &case.namespace));
        match try_kubectl(
            &["create", "--dry-run=server", "-f-"],
            &manifest(&name, spec.clone()).to_string(),
        ) {
            Ok(_) => classes.push(Class::create(&case, &name, spec)),
            Err(refusal) => assert_contains(&refusal, "implementations["),
        }
    }
    let count = || counted(&classes);
    let counted = wait_for("the controller to count the slice", count, |counted| {
        counted.values().filter(|count| **count != 0).count() > CLASSES
    });

    let objects = counted.keys().flat_map(|name| {
        let all = json!({"deviceClassName": name, "allocationMode": "All", "adminAccess": true});
        let mut pod = pod(name, &["gpu"]);
        pod["spec"]["resourceClaims"][0]["resourceClaimName"] = name.as_str().into();
        pod["spec"]["nodeSelector"] = json!({"imagined": ""});
        pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
        [
            resource(
                "ResourceClaim",
                name,
                json!({"devices": {"requests": [request("gpu", all)]}}),
            ),
            pod,
        ]
    });
    case.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Value>()}));
    let both = || (allocated(&case), count());
    wait_for("the scheduler to agree", both, |(allocated, counted)| allocated == counted);
}

/// How many devices each DeviceClass offers, according to the controller.
fn counted(classes: &[Class]) -> serde_json::Map<String, Value> {
    let mut counted = serde_json::Map::new();
    for class in classes {
        let status = class.await_ready("Generated");
        counted.insert(class.name.clone(), status["matching"].clone());
        for implementation in status["implementations"].as_array().unwrap() {
            let is_retired = implementation["stage"] == "retired";
            let offered = if is_retired { json!(0) } else { implementation["matching"].clone() };
            counted
                .insert(format!("{}.impl.{}", class.name, text(&implementation["name"])), offered);
        }
    }
    counted
}

/// How many devices each pod got. A pod that the scheduler has not decided on is left out.
fn allocated(case: &Case) -> serde_json::Map<String, Value> {
    let list = |kind| case.get(kind)["items"].as_array().unwrap().clone();
    let (pods, claims) = (list("pods"), list("resourceclaims"));
    let decided = pods.iter().zip(claims).filter_map(|(pod, claim)| {
        let is_refused =
            pod["status"]["conditions"].to_string().contains("cannot allocate all claims");
        let results = claim["status"]["allocation"]["devices"]["results"].as_array();
        let count = results.map(Vec::len).or(is_refused.then_some(0))?;
        Some((text(&claim["metadata"]["name"]), count.into()))
    });
    decided.collect()
}
