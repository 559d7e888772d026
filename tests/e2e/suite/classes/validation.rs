//! What `kubectl apply` refuses in an AcceleratorClass.

use super::class::manifest;
use crate::harness::*;

fn apply(name: &str, spec: Value) -> Result<String, String> {
    try_kubectl(&["apply", "--dry-run=server", "-f-"], &manifest(name, spec).to_string())
}

/// A spec with a validated implementation for each of these sets of fields.
fn listing(limits: Value) -> Value {
    let implementations = limits.as_array().unwrap().iter().zip(0..).map(|(limits, index)| {
        let mut implementation = json!({"name": format!("i{index}"), "stage": "validated"});
        implementation.as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
        implementation
    });
    json!({"implementations": implementations.collect::<Value>()})
}

#[test]
fn bad_input_is_refused_with_the_field_named() {
    let _case = Case::new();
    let any = |capabilities| json!({"anyImplementation": true, "capabilities": capabilities});
    let with = |field: &str, value: Value, limits| {
        let mut spec = listing(json!([limits]));
        spec[field] = value;
        spec
    };
    let driver = |range| json!({"model": "h100", "driverVersion": range});
    let one = |limits: Value| listing(json!([limits]));
    let refusals = [
        (json!({}), "spec.implementations: Required"),
        (
            json!({"anyImplementation": false, "implementations": []}),
            "spec.implementations: Required",
        ),
        (
            with("anyImplementation", true.into(), json!({"model": "a"})),
            "spec.anyImplementation: Forbidden",
        ),
        (any(json!({"precision": ["bf16", "fp7"]})), "spec.capabilities.precision[1]"),
        (any(json!({"minMemoryGiB": -1})), "spec.capabilities.minMemoryGiB"),
        (any(json!({"minMemory": 80})), "spec.capabilities.minMemory"),
        (
            any(json!({"highSpeedCollective": true, "interconnect": ["pcie"]})),
            "spec.capabilities.interconnect",
        ),
        (any(json!({"hostPerDevice": {"memory": "1 GB"}})), "hostPerDevice.memory"),
        (any(json!({"hostPerDevice": {"cpu": -1}})), "hostPerDevice.cpu"),
        (one(json!({})), "implementations[0]: Invalid"),
        (one(json!({"model": "H100"})), "implementations[0].model"),
        (one(json!({"model": "a", "stage": "beta"})), "implementations[0].stage"),
        (one(json!({"model": "a", "namespaces": ["*"]})), "implementations[0].namespaces[0]"),
        (one(json!({"model": "a", "name": "n".repeat(64)})), "implementations[0].name"),
        (one(json!({"model": "a", "name": "a.b"})), "implementations[0].name"),
        (
            listing(json!([{"model": "a"}, {"model": "b", "name": "i0"}])),
            "implementations[1].name is a duplicate",
        ),
        (
            listing(json!([{"model": "a"}, {"model": "b"}, {"model": "a", "stage": "retired"}])),
            "implementations[2] would never apply",
        ),
        (
            listing(json!([{"vendor": "v"}, {"vendor": "v", "model": "a", "stage": "canary"}])),
            "implementations[1] would never apply",
        ),
        (
            listing(json!([driver(json!({"min": "99.1"})), driver(json!({"min": "570"}))])),
            "implementations[1] would never apply",
        ),
        (
            one(driver(json!({"min": "570", "below": "570.0.00"}))),
            "implementations[0].driverVersion.below",
        ),
        (one(driver(json!({"min": "latest"}))), "implementations[0].driverVersion.min"),
        (one(json!({"minMemoryGiB": 80, "maxMemoryGiB": 40})), "implementations[0].maxMemoryGiB"),
        (
            with("capabilities", json!({"minMemoryGiB": 80}), json!({"maxMemoryGiB": 40})),
            "implementations[0].maxMemoryGiB",
        ),
        (
            with(
                "capabilities",
                json!({"highSpeedCollective": true}),
                json!({"interconnect": "pcie"}),
            ),
            "implementations[0].interconnect",
        ),
        (
            with("capabilities", json!({"interconnect": ["ici"]}), json!({"interconnect": "xgmi"})),
            "implementations[0].interconnect",
        ),
    ];
    for (spec, named) in refusals {
        assert_contains(&apply("bad", spec.clone()).expect_err(&spec.to_string()), named);
    }
    for name in ["n".repeat(64), "other.impl.h100".into()] {
        assert_contains(&apply(&name, any(json!({}))).unwrap_err(), "metadata.name");
    }

    let newest_first = (0..16).rev().map(|major| driver(json!({"min": format!("{major}.01")})));
    apply(&"n".repeat(63), listing(newest_first.collect())).unwrap();
    apply("good", any(json!({"hostPerDevice": {"cpu": 8, "memory": "1.5Gi"}}))).unwrap();
}

#[test]
fn bad_bounds_prices_and_additions_to_pods_are_refused_with_the_field_named() {
    let _case = Case::new();
    let of_class = |field: &str, value: Value| json!({"anyImplementation": true, field: value});
    let of_one = |field: &str, value: Value| listing(json!([{"model": "a", field: value}]));
    let bounded = |bounds: Value| of_class("acceptance", json!({"figures": {"speed": bounds}}));
    let tolerating = |toleration: Value| of_one("tolerations", json!([toleration]));
    let many = |count, value: Value| {
        Value::from_iter((0..count).map(|index| (format!("N{index}"), value.clone())))
    };
    let refusals = [
        (of_class("acceptance", json!({})), "spec.acceptance.figures: Required"),
        (of_class("acceptance", json!({"figures": {}})), "spec.acceptance.figures"),
        (
            of_class("acceptance", json!({"figures": many(65, json!({"min": 0}))})),
            "spec.acceptance.figures: Too many",
        ),
        (bounded(json!({})), "figures.speed"),
        (bounded(json!({"minPrecent": 90})), "figures.speed.minPrecent"),
        (bounded(json!({"minPercent": "90%"})), "figures.speed.minPercent"),
        (bounded(json!({"maxPercent": -5})), "figures.speed.maxPercent"),
        (bounded(json!({"minPercent": 110, "maxPercent": 90.5})), "it is below minPercent"),
        (bounded(json!({"min": 0.5, "max": 0})), "it is below min"),
        (of_class("prefer", json!("cheapest")), "spec.prefer"),
        (of_class("capabilities", json!({"enforced": ["compute"]})), r#"values: "memory""#),
        (of_class("capabilities", json!({"enforced": true})), "capabilities.enforced"),
        (of_class("capabilities", json!({"requireShared": "yes"})), "requireShared"),
        (of_class("capabilities", json!({"requirePartition": "1g.10gb"})), "requirePartition"),
        (of_one("pricePerHour", json!(-1)), "implementations[0].pricePerHour"),
        (of_one("pricePerHour", json!("$2")), "implementations[0].pricePerHour"),
        (tolerating(json!({"operator": "Exists"})), "tolerations[0].key: Required"),
        (tolerating(json!({"key": ""})), "tolerations[0].key"),
        (tolerating(json!({"key": "a b"})), "tolerations[0].key"),
        (tolerating(json!({"key": "a", "operator": "In"})), "tolerations[0].operator"),
        (tolerating(json!({"key": "a", "effect": "Never"})), "tolerations[0].effect"),
        (tolerating(json!({"key": "a", "operator": "Exists", "value": "b"})), "takes no value"),
        (of_one("env", json!({"A": 1})), "implementations[0].env.A"),
        (of_one("env", json!({"A": "v".repeat(257)})), "implementations[0].env.A"),
        (of_one("env", many(33, json!("v"))), "implementations[0].env: Too many"),
        (of_one("env", json!({"A=B": "v"})), "implementations[0].env"),
        (of_one("env", json!({"POLYDRA_X": "v"})), "implementations[0].env"),
        (of_one("env", json!({"": "v"})), "implementations[0].env"),
    ];
    for (spec, named) in refusals {
        assert_contains(&apply("bad", spec.clone()).expect_err(&spec.to_string()), named);
    }

    let mut good = listing(json!([{
        "model": "a", "pricePerHour": 2.5, "env": {"NCCL_DEBUG": "WARN"},
        "tolerations": [{"key": "example.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }]));
    good["prefer"] = "price".into();
    good["capabilities"] = json!({"requireShared": true, "requirePartition": true});
    let bounds = json!({"minPercent": 90, "maxPercent": 110.5, "min": -1, "max": -1});
    good["acceptance"] = json!({"figures": {"tokens/s": bounds}});
    apply("good", good).unwrap();
}
