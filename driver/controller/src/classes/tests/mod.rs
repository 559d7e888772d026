mod agreement;
mod plan;
mod status;

use std::collections::BTreeMap;

use polydra_api::classes::AcceleratorClass;
use serde_json::{Value, json};

use crate::fleet::tests::{claim, kinds, slice};

fn class(name: &str, spec: Value) -> AcceleratorClass {
    let metadata = json!({"name": name, "uid": format!("uid-{name}"), "generation": 1});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn one(class: AcceleratorClass) -> BTreeMap<String, AcceleratorClass> {
    [(class.metadata.name.clone().unwrap(), class)].into()
}

/// `old` is validated, and `new` is in this stage for the namespace `pilot`.
fn rollout(stage: &str) -> AcceleratorClass {
    let implementations = json!([
        {"name": "old", "model": "m1", "stage": "validated"},
        {"name": "new", "model": "m2", "stage": stage, "namespaces": ["pilot"]},
    ]);
    class("big", json!({"implementations": implementations}))
}
