//! On random devices and claims, `polydra explain` says what the scheduler then does.
//!
//! Each world has a driver name of its own. In each wave it gets one more pod, which is gated until
//! it has been explained. Those that are scheduled stay, as the allocations that later ones meet.

use fastrand::Rng;

use super::explain::{explain, list, sweep_afterwards, workloads};
use crate::harness::*;

const WORLDS: usize = 12;
const WAVES: usize = 6;

fn pick<T: Clone>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())].clone()
}

fn device(rng: &mut Rng, kind: &str, index: usize) -> Value {
    let mut device = json!({
        "name": format!("{kind}-{index}"),
        "attributes": {"kind": {"string": kind}, "group": {"int": rng.u8(..2)},
            "driver": {"version": pick(rng, &["1.9.0", "1.10.0"])}},
        "capacity": {"memory": {"value": pick(rng, &["16Gi", "40Gi"])}},
    });
    if rng.u8(..5) > 0 {
        device["attributes"]["rare"] = json!({"bool": rng.bool()});
    }
    if rng.u8(..8) == 0 {
        device["taints"] = json!([{"key": "example.com/worn", "effect": "NoSchedule"}]);
    }
    device
}

/// The specs of a node's slices: whole devices, two that can be split, and shared ones.
fn slices(rng: &mut Rng) -> Vec<Value> {
    let counters = |slots: std::ops::Range<u8>| {
        Value::from_iter(slots.map(|slot| (format!("slot{slot}"), json!({"value": "1"}))))
    };
    let whole = Vec::from_iter((0..rng.usize(3..6)).map(|index| device(rng, "whole", index)));
    let shapes = ["a", "b"]
        .into_iter()
        .flat_map(|set| [1..2, 0..1, 2..4, 0..2, 0..4].map(|slots| (set, slots)));
    let parts = Vec::from_iter(shapes.enumerate().map(|(index, (set, slots))| {
        let mut part = device(rng, "part", index);
        part["consumesCounters"] = json!([{"counterSet": set, "counters": counters(slots)}]);
        part
    }));
    let sets = ["a", "b"].map(|name| json!({"name": name, "counters": counters(0..4)}));
    let mut all = vec![json!({"devices": whole})];
    // Counters must be beside their devices on 1.34, and in a slice of their own from 1.35.
    match *MINOR {
        34 => all.push(json!({"devices": parts, "sharedCounters": sets})),
        _ => all.extend([json!({"devices": parts}), json!({"sharedCounters": sets})]),
    }
    for index in 0..rng.usize(1..3) {
        let mut shared = device(rng, "shared", index);
        shared["allowMultipleAllocations"] = true.into();
        shared["capacity"]["memory"]["requestPolicy"] = pick(
            rng,
            &[
                Value::Null,
                json!({"default": "8Gi", "validValues": ["4Gi", "8Gi", "16Gi"]}),
                json!({
                    "default": "4Gi", "validRange": {"min": "4Gi", "step": "4Gi", "max": "16Gi"},
                }),
            ],
        );
        all.push(json!({"devices": [shared]}));
    }
    all
}

fn world(rng: &mut Rng, driver: &str) -> Vec<Value> {
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{driver}'")}}]);
    let mut objects = vec![resource("DeviceClass", driver, json!({"selectors": selectors}))];
    for node in &[NVIDIA.name, AMD.name][..rng.usize(1..3)] {
        let stale = json!({"devices": [device(rng, "whole", 9)]});
        let current = slices(rng);
        let count = current.len();
        for (index, mut spec) in [stale].into_iter().chain(current).enumerate() {
            spec["pool"] =
                json!({"name": node, "generation": index.min(1), "resourceSliceCount": count});
            (spec["driver"], spec["nodeName"]) = (driver.into(), (*node).into());
            objects.push(resource("ResourceSlice", &format!("{node}-{index}.{driver}"), spec));
        }
    }
    objects
}

/// The scheduler takes slices in a random order, so nothing is asked whose answer depends on that:
/// one request reaches several slices only for one share, with no selector that can fail.
fn fields(rng: &mut Rng, driver: &str, kind: &str, most: usize) -> Value {
    let memory = format!("device.capacity['{driver}'].memory.isGreaterThan(quantity('20G'))");
    let safe = [
        "true",
        "true",
        "a.group == 1",
        "a.?rare.orValue(true)",
        "a.driver.isGreaterThan(semver('1.9.5'))",
        &memory,
    ];
    let condition = if kind != "shared" && rng.u8(..8) == 0 { "a.rare" } else { pick(rng, &safe) };
    let expression =
        format!("cel.bind(a, device.attributes['{driver}'], a.kind == '{kind}' && {condition})");
    let mut fields =
        json!({"deviceClassName": driver, "selectors": [{"cel": {"expression": expression}}]});
    match kind {
        "shared" if rng.u8(..4) == 0 => {}
        "shared" => {
            fields["capacity"] =
                json!({"requests": {"memory": pick(rng, &["3Gi", "9Gi", "15Gi", "24Gi"])}})
        }
        _ if rng.u8(..8) == 0 => fields["allocationMode"] = "All".into(),
        _ => fields["count"] = rng.usize(1..=most).into(),
    }
    if rng.u8(..3) == 0 {
        fields["tolerations"] = json!([{"key": "example.com/worn", "operator": "Exists"}]);
    }
    fields
}

fn claim(rng: &mut Rng, driver: &str, requests: usize) -> Value {
    let kinds = Vec::from_iter((0..requests).map(|_| pick(rng, &["whole", "part", "shared"])));
    let one = |(index, kind): (usize, &&str)| {
        let (name, most) = (format!("r{index}"), if requests == 1 { 3 } else { 2 });
        let mut first = fields(rng, driver, kind, most);
        match rng.u8(..8) {
            0 | 1 => {
                let mut second = fields(rng, driver, kind, 1);
                (first["name"], second["name"]) = ("first".into(), "second".into());
                return json!({"name": name, "firstAvailable": [first, second]});
            }
            2 => first["adminAccess"] = true.into(),
            _ => {}
        }
        request(&name, first)
    };
    let mut devices = json!({"requests": Vec::from_iter(kinds.iter().enumerate().map(one))});
    if !kinds.contains(&"shared") && rng.bool() {
        let rule = pick(rng, &["matchAttribute", "matchAttribute", "distinctAttribute"]);
        devices["constraints"] =
            json!([{rule: format!("{driver}/{}", pick(rng, &["group", "rare"]))}]);
    }
    devices
}

fn workload(rng: &mut Rng, driver: &str, name: &str) -> Vec<Value> {
    let sizes = pick(rng, &[&[1][..], &[1], &[2], &[1, 1]]);
    let names = Vec::from_iter((0..sizes.len()).map(|index| format!("{name}-{index}")));
    let mut pod = pod(name, &Vec::from_iter(names.iter().map(String::as_str)));
    pod["spec"]["schedulingGates"] = json!([{"name": "example.com/explained"}]);
    pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
    match rng.u8(..10) {
        0 => pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": AMD.name}),
        1 => pod["spec"]["tolerations"] = json!([{"key": GPU, "operator": "Exists"}]),
        _ => {}
    }
    let claims = names.iter().zip(sizes).map(|(name, size)| {
        resource("ResourceClaim", name, json!({"devices": claim(rng, driver, *size)}))
    });
    claims.chain([pod]).collect()
}

/// Whether each pod got a node, once the scheduler has answered for all.
fn decisions(case: &Case, names: &[&str]) -> Option<Vec<bool>> {
    let decided = |pod: &Value| {
        let conditions = pod["status"]["conditions"].as_array()?;
        let condition = conditions.iter().find(|condition| condition["type"] == "PodScheduled")?;
        // Any other error is the API server's, and is followed by another try.
        let is_refused = condition["reason"] == "Unschedulable"
            || condition.to_string().contains("filter plugin");
        (is_refused || condition["status"] == "True").then_some(!is_refused)
    };
    items(&[&["-n", &case.namespace, "pods"], names].concat()).iter().map(decided).collect()
}

/// `EXPLAIN_SEED` gives another sample.
#[test]
fn it_never_disagrees_with_the_scheduler() {
    let case = Case::new();
    kubectl(&["label", "namespace", &case.namespace, "resource.kubernetes.io/admin-access=true"]);
    let rng =
        &mut Rng::with_seed(std::env::var("EXPLAIN_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let drivers = Vec::from_iter((0..WORLDS).map(|index| format!("w{index}.example.com")));
    let ours = |plural| format!("/apis/{}/{plural}?labelSelector=explained", *RESOURCE_API);
    sweep_afterwards(&case, ["resourceslices", "deviceclasses"].map(ours));
    sweep_afterwards(&case, workloads(&case));
    let mut objects = Vec::from_iter(drivers.iter().flat_map(|driver| world(rng, driver)));
    objects.iter_mut().for_each(|object| object["metadata"]["labels"] = json!({"explained": ""}));
    case.apply(&list(objects));

    let mut fitting = 0;
    for wave in 0..WAVES {
        let names = Vec::from_iter((0..WORLDS).map(|index| format!("w{index}-{wave}")));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let objects =
            drivers.iter().zip(&names).flat_map(|(driver, name)| workload(rng, driver, name));
        case.apply(&list(objects));
        let reports = Vec::from_iter(names.iter().map(|name| explain(&case, name)));
        case.kubectl(
            &[&["patch", "pods", r#"-p={"spec":{"schedulingGates":null}}"#], &names[..]].concat(),
        );
        let decided =
            wait_for("the scheduler", || decisions(&case, &names), Option::is_some).unwrap();
        let mut refused = vec!["delete", "pods", "--wait=false", "--ignore-not-found", "none"];
        for ((name, report), fits) in names.iter().zip(reports).zip(decided) {
            println!("{name}: {fits} {}", report["findings"][1]["cause"]);
            assert!(
                report["fits"] == fits,
                "{report:#}\n{}\n{}",
                case.pod(name)["status"],
                case.get(&format!("resourceclaim/{name}-0"))
            );
            refused.extend((!fits).then_some(name));
            fitting += usize::from(fits);
        }
        case.kubectl(&refused);
    }
    let total = WORLDS * WAVES;
    assert!(fitting.min(total - fitting) >= total / 4, "{fitting} of {total} fit");
}
