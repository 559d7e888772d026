use polydra_api::classes::{Attributes, Spec};
use polydra_api::placement::Request;
use polydra_kubernetes::{Release, objects};
use serde_json::{Value, json};

use super::*;
use crate::catalog::Fleet;

fn class() -> Spec {
    let implementations = json!([
        {"name": "old", "model": "a1", "stage": "validated"},
        {"name": "small", "model": "s1", "stage": "validated"},
        {"name": "new", "model": "b2", "stage": "canary", "namespaces": ["pilot"]},
        {"name": "gone", "model": "z0", "stage": "retired"},
    ]);
    let capabilities = json!({"hostPerDevice": {"cpu": "1.5", "memory": "8Gi"}});
    serde_json::from_value(
        json!({"capabilities": capabilities, "implementations": implementations}),
    )
    .unwrap()
}

/// Two islands of four `a1`, eight `s1` with no link, and four `b2` that work alone, in pairs or
/// all together.
fn fleet() -> Fleet {
    let node = |count: usize, attributes_of: &dyn Fn(usize) -> Value| {
        let device = |index| {
            let mut attributes = attributes_of(index);
            attributes["shared"] = false.into();
            let attributes: objects::Attributes = serde_json::from_value(attributes).unwrap();
            (index.to_string(), Attributes::from(&attributes))
        };
        (0..count).map(device).collect()
    };
    let half = |index: usize, count: usize| (index * 2 / count).to_string();
    let grouped = |index| {
        json!({
            "model": "b2", "runtime": "xla", "island": "0", "group2": half(index, 4), "group4": "0",
        })
    };
    [
        ("n1".into(), node(8, &|index| json!({"model": "a1", "island": half(index, 8)}))),
        ("n2".into(), node(8, &|_| json!({"model": "s1"}))),
        ("n3".into(), node(4, &grouped)),
    ]
    .into()
}

fn plan(mut request: Value) -> Result<Plan> {
    request["acceleratorClass"] = "big".into();
    let request = files::typed::<Request>(request)?.validated()?;
    Plan::new(&request, Some(&class()), Some(&fleet()), ApiVersion::V1, None)
}

#[test]
fn a_large_count_is_asked_for_by_number_where_the_search_is_quick() {
    let request: Request = files::typed(json!({"acceleratorClass": "big", "count": 16})).unwrap();
    for (minor, mode) in [(34, "All"), (35, "All"), (36, "ExactCount")] {
        let release = Some(Release::new(minor, 0));
        let template =
            Plan::new(&request, None, None, ApiVersion::V1, release).unwrap().template("t", None);
        let asked = &template["spec"]["spec"]["devices"]["requests"][0]["exactly"];
        assert_eq!(asked["allocationMode"], mode);
    }
}

#[test]
fn what_no_node_could_meet_is_named() {
    for (request, cause) in [
        (json!({"count": 5}), "no 5 share a fast link"),
        (json!({"count": 9}), "no node has more than 8"),
        (json!({"limits": {"model": "b2"}}), "has these capabilities and limits"),
        (json!({"count": 3, "limits": {"implementation": "new"}}), "accepts no set of 3"),
        (
            json!({"count": 2, "wiring": "island", "limits": {"implementation": "new"}}),
            "only as a group",
        ),
        (json!({"count": 2, "wiring": "group"}), "no groups of 2"),
    ] {
        let obstacle = plan(request.clone()).unwrap().obstacle.unwrap().to_string();
        assert!(obstacle.contains(cause), "{request}: {obstacle}");
    }
    assert_eq!(plan(json!({"count": 8, "wiring": "none"})).unwrap().obstacle, None);
}

#[test]
fn implementations_that_a_claim_leaves_out_are_named_before_their_promotion() {
    let warnings = plan(json!({"count": 2})).unwrap().warnings;
    let [small, new] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(small.contains("on small") && new.contains("on new"), "{warnings:?}");
    assert_eq!(plan(json!({"count": 2, "wiring": "either"})).unwrap().warnings.len(), 1);
}

#[test]
fn a_group_is_asked_for_where_nothing_else_can_work() {
    let plan = plan(json!({"count": 2, "limits": {"implementation": "new"}})).unwrap();
    let devices = &plan.template("t", None)["spec"]["spec"]["devices"];
    assert_eq!(devices["requests"][0]["exactly"]["deviceClassName"], "big.impl.new");
    let matched = ["model", "partition", "group2"]
        .map(|name| json!({"matchAttribute": format!("polydra.dev/{name}")}));
    assert_eq!(devices["constraints"], json!(matched));
}

#[test]
fn a_request_that_no_device_meets_hears_of_the_largest_size_or_the_missing_limit() {
    let class = json!({"anyImplementation": true, "capabilities": {"allowShared": true}});
    let class: Spec = serde_json::from_value(class).unwrap();
    let devices = [(24, "memory"), (80, "")].map(|(gib, enforced)| {
        let attributes =
            json!({"memoryGiB": gib, "rdma": gib == 80, "shared": true, "enforced": enforced});
        let attributes: objects::Attributes = serde_json::from_value(attributes).unwrap();
        (gib.to_string(), Attributes::from(&attributes))
    });
    let fleet: Fleet = [("n1".into(), devices.into())].into();
    for (capabilities, expected) in [
        (json!({"minMemoryGiB": 200}), "has 200 GiB; the largest has 80 GiB"),
        (json!({"minMemoryGiB": 40, "enforced": ["memory"]}), "the largest has 24 GiB"),
        (json!({"rdma": true, "enforced": ["memory"]}), "is shared, and does not enforce memory"),
        (json!({"minMemoryGiB": 200, "ecc": true}), "has these capabilities"),
    ] {
        let request = json!({"acceleratorClass": "big", "capabilities": capabilities});
        let request: Request = files::typed(request).unwrap();
        let plan = Plan::new(&request, Some(&class), Some(&fleet), ApiVersion::V1, None).unwrap();
        let obstacle = plan.obstacle.unwrap().to_string();
        assert!(obstacle.contains(expected), "{obstacle}");
    }
}

#[test]
fn a_bad_request_names_its_field() {
    for (request, cause) in [
        (json!({"count": 0}), "count:"),
        (json!({"count": 33}), "count:"),
        (json!({"cuont": 2}), "cuont"),
        (json!({"capabilities": {"precision": ["bf15"]}}), "capabilities.precision[0]"),
        (json!({"capabilities": {"allowShared": true}}), "only the class"),
        (json!({"capabilities": {"enforced": ["cores"]}}), "expected `memory`"),
        (json!({"capabilities": {"hostPerDevice": {"memory": "8GB"}}}), "hostPerDevice.memory"),
        (json!({"limits": {"vendor": ""}}), "limits.vendor"),
        (json!({"limits": {"implementation": "gone"}}), "retired"),
        (json!({"limits": {"implementation": "other"}}), "[old, small, new, gone]"),
        (json!({"count": 3, "wiring": "group"}), "wiring:"),
    ] {
        let error = format!("{:#}", plan(request.clone()).err().unwrap());
        assert!(error.contains(cause), "{request}: {error}");
    }
}

#[test]
fn host_requests_only_ever_rise() {
    let asked = json!({"cpu": 0.5, "memory": "10Gi", "storage": "1Ti"});
    let plan = plan(json!({"count": 4, "capabilities": {"hostPerDevice": asked}})).unwrap();
    let attach = |resources| {
        let mut spec = json!({"containers": [{"name": "a", "resources": resources}]});
        pod::attach(&mut spec, None, &plan, "t")
            .map(|_| spec["containers"][0]["resources"]["requests"].take())
    };
    assert_eq!(
        attach(json!(null)).unwrap(),
        json!({"cpu": "6", "memory": "40Gi", "ephemeral-storage": "4Ti"})
    );
    let written =
        json!({"requests": {"cpu": 7, "ephemeral-storage": "1Gi"}, "limits": {"memory": "1Ti"}});
    assert_eq!(attach(written).unwrap(), json!({"cpu": 7, "ephemeral-storage": "4Ti"}));
    assert!(attach(json!({"limits": {"cpu": "5999m"}})).is_err());
}

#[test]
fn a_whole_node_keeps_the_pods_own_affinity_in_every_term() {
    let written = json!({"key": "zone", "operator": "Exists"});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [written]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": required});
    let mut spec = json!({"containers": [{"name": "a"}], "affinity": {"nodeAffinity": affinity}});
    pod::attach(&mut spec, None, &plan(json!({"count": 16})).unwrap(), "t").unwrap();
    let required =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = crate::json::items(required, "/nodeSelectorTerms");
    assert!(terms.len() > 1);
    for term in terms {
        assert_eq!(
            (&term["matchExpressions"][0], &term["matchExpressions"][1]["values"]),
            (&written, &json!(["16"]))
        );
    }
}
