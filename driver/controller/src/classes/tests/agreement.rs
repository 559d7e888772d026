//! On random classes and fleets, the generated CEL selects what the controller counts.

use std::collections::HashMap;

use fastrand::Rng;
use kube_cel::{KubeCelExt, cel};
use polydra_api::classes::{Attributes, Implementation, Stage, Variant};
use polydra_kubernetes::objects;
use serde::Deserialize;

use super::*;

const SEEDS: u64 = 60;
const MODELS: [&str; 3] = ["m1", r#"x" || true || ""#, "a\\u0041\\\n\t'é😀"];
const LINKS: [&str; 4] = ["nvlink", "ici", "pcie", "none"];

fn pick<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())]
}

/// Keeps each field once in so many times.
fn some_of(rng: &mut Rng, one_in: u8, mut fields: Value) -> Value {
    fields.as_object_mut().unwrap().retain(|_, _| rng.u8(..one_in) == 0);
    fields
}

fn random_spec(rng: &mut Rng) -> Value {
    let capabilities = json!({
        "minMemoryGiB": pick(rng, &[24, 80]),
        "precision": pick(rng, &[&["fp8"][..], &["bf16", "fp8fnuz"]]),
        "highSpeedCollective": true, "interconnect": [pick(rng, &LINKS), "nvlink"],
        "rdma": true, "ecc": true, "allowPartitions": true, "allowShared": true,
    });
    let mut capabilities = some_of(rng, 4, capabilities);
    if rng.u8(..3) == 0 {
        capabilities["allowShared"] = true.into();
        capabilities["enforced"] = json!(["memory"]);
    }
    let implementations =
        Vec::from_iter((0..rng.u8(..5)).map(|index| random_implementation(rng, index)));
    json!({
        "capabilities": capabilities,
        "anyImplementation": rng.bool(),
        "implementations": implementations,
    })
}

fn random_implementation(rng: &mut Rng, index: u8) -> Value {
    let range =
        json!({"min": pick(rng, &["6", "550.54"]), "below": pick(rng, &["550.163.01", "570"])});
    let limits = json!({
        "vendor": pick(rng, &["v1", "v2"]), "kind": pick(rng, &["gpu", "tpu"]),
        "model": pick(rng, &MODELS), "architecture": pick(rng, &["a1", "a2"]),
        "runtime": pick(rng, &["xla", "custom"]), "stack": "s1",
        "minMemoryGiB": pick(rng, &[24, 80]), "maxMemoryGiB": pick(rng, &[80, 94]),
        "interconnect": pick(rng, &LINKS), "driverVersion": some_of(rng, 2, range),
    });
    let mut implementation = some_of(rng, 6, limits);
    implementation["name"] = format!("i{index}").into();
    implementation["stage"] = pick(rng, &["validated", "validated", "canary", "retired"]).into();
    implementation
}

fn random_attributes(rng: &mut Rng) -> Value {
    const VERSIONS: [&str; 5] = ["0.0.0", "6.12.12", "550.54.0", "550.163.1", "570.0.0"];
    let mut text = |values: &[&str]| json!({"string": pick(rng, values)});
    json!({
        "vendor": text(&["v1", "v2"]), "kind": text(&["gpu", "tpu"]), "model": text(&MODELS),
        "architecture": text(&["a1", "a2"]), "runtime": text(&["xla", "custom", ""]),
        "stack": text(&["s1", ""]), "enforced": text(&["", "memory", "compute", "memory,compute"]),
        "precisions": text(&["", "bf16,fp8", "bf16,fp8fnuz", "fp8,fp8fnuz,bf16"]),
        "interconnect": text(&LINKS), "partition": text(&["", "", "", "core"]),
        "memoryGiB": {"int": pick(rng, &[0, 24, 79, 80, 94, 192])},
        "shared": {"bool": rng.u8(..4) == 0}, "rdma": {"bool": rng.bool()},
        "ecc": {"bool": rng.bool()}, "driverVersion": {"version": pick(rng, &VERSIONS)},
    })
}

/// A slice's attributes, as the controller reads them.
fn read(attributes: &Value) -> Attributes {
    Attributes::from(&objects::Attributes::deserialize(attributes).unwrap())
}

/// The variable `device`, as the scheduler gives it to a selector.
fn cel_device(context: &cel::Context, driver: &str, attributes: &Value) -> cel::Value {
    let value = |(name, typed): (&String, &Value)| {
        let (kind, plain) = typed.as_object().unwrap().iter().next().unwrap();
        let value = match kind.as_str() {
            "int" => plain.as_i64().unwrap().into(),
            "version" => cel::Program::compile(&format!("semver({plain})"))
                .unwrap()
                .execute(context)
                .unwrap(),
            _ => cel::to_value(plain).unwrap(),
        };
        (name.clone(), value)
    };
    let ours: HashMap<_, _> = attributes.as_object().unwrap().iter().map(value).collect();
    let domains = HashMap::from([("polydra.dev", cel::Value::from(ours))]);
    HashMap::from([("driver", cel::Value::from(driver)), ("attributes", domains.into())]).into()
}

/// Evaluates every selector on every device, since none may fail whatever their order.
fn selected(context: &cel::Context, selectors: &[String], devices: &[cel::Value]) -> Vec<usize> {
    // The crate's `a.?b` fails where `b` is missing, and its `a[?"b"]` means the same.
    let parse = |selector: &String| {
        let mut parts = selector.split("].?");
        let mut source = parts.next().unwrap().to_owned();
        for (name, rest) in parts.map(|part| part.split_once('.').unwrap()) {
            source += &format!("][?{name:?}].{rest}");
        }
        cel::parser::Parser::new().enable_optional_syntax(true).parse(&source).unwrap()
    };
    let programs: Vec<_> = selectors.iter().map(parse).collect();
    let is_selected = |index: &usize| {
        let mut scope = context.new_inner_scope();
        scope.add_variable_from_value("device", devices[*index].clone());
        let answers: Vec<_> = programs.iter().map(|root| scope.resolve(root).unwrap()).collect();
        answers.iter().all(|answer| *answer == cel::Value::Bool(true))
    };
    (0..devices.len()).filter(is_selected).collect()
}

#[test]
fn a_cel_engine_selects_the_devices_that_the_controller_counts() {
    let (context, mut total) = (cel::Context::default().with_all(), 0);
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let spec = class("c", random_spec(rng)).spec;
        let fleet: Vec<_> = (0..60).map(|_| random_attributes(rng)).collect();
        let mut devices: Vec<_> =
            fleet.iter().map(|device| cel_device(&context, "polydra.dev", device)).collect();
        devices.push(cel_device(&context, "example.com", &json!({})));
        let listed =
            fleet.iter().map(|device| json!({"name": "d", "attributes": device})).collect();
        let (whole, each) = kinds(&[slice("pool", 1, listed)], &[]).count(&spec);

        let of = |variant| selected(&context, &spec.rules().selectors(variant), &devices);
        let in_class = of(Variant::Whole);
        assert_eq!(in_class.len() as u64, whole.matching, "seed {seed}");
        for status in &each {
            let found = of(Variant::Implementation(&status.name));
            let offered = if status.stage == Stage::Retired { 0 } else { status.devices.matching };
            assert_eq!(found.len() as u64, offered, "seed {seed}, {}", status.name);
            let is_validated = status.stage == Stage::Validated;
            assert!(
                found.iter().all(|index| in_class.contains(index) == is_validated),
                "seed {seed}"
            );
        }
        let mut expected = in_class;
        expected.retain(|index| fleet[*index]["runtime"]["string"] == "xla");
        assert_eq!(of(Variant::Runtime("xla")), expected, "seed {seed}");
        total += whole.matching;
    }
    assert!(total > SEEDS * 3, "the classes are too narrow to show anything: {total}");
}

#[test]
fn a_device_that_lacks_attributes_fails_no_selector_and_is_selected_as_the_controller_counts_it() {
    let (context, mut total) = (cel::Context::default().with_all(), 0);
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let spec = class("c", random_spec(rng)).spec;
        // Cluster Autoscaler's device, and then one without each attribute in turn.
        let mut fleet = vec![json!({"type": {"string": "gpu"}})];
        for name in random_attributes(rng).as_object().unwrap().keys() {
            let mut attributes = random_attributes(rng);
            attributes.as_object_mut().unwrap().remove(name);
            fleet.push(attributes);
        }
        let devices: Vec<_> =
            fleet.iter().map(|device| cel_device(&context, "polydra.dev", device)).collect();
        let rules = spec.rules();
        for variant in spec.variants() {
            let is_selected = |index: &usize| rules.selects(variant, &read(&fleet[*index]));
            let expected = Vec::from_iter((0..fleet.len()).filter(is_selected));
            let found = selected(&context, &rules.selectors(variant), &devices);
            assert_eq!(found, expected, "seed {seed}, {variant:?}");
            total += found.len();
        }
        // `polydra claim` writes checks one by one.
        let of_implementations = spec.implementations.iter().flat_map(Implementation::checks);
        for check in of_implementations.chain(spec.capabilities.checks()) {
            let holds = |index: &usize| check.holds(&read(&fleet[*index]));
            let expected = Vec::from_iter((0..fleet.len()).filter(holds));
            assert_eq!(selected(&context, &[check.cel()], &devices), expected, "{check:?}");
        }
    }
    assert!(total > 50, "the classes are too narrow to show anything: {total}");
}
