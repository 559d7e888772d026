mod agreement;
mod plan;
mod status;

use std::collections::BTreeMap;

use kube::api::DynamicObject;
use polydra_classes::AcceleratorClass;
use serde_json::{Value, json};

use crate::slice::Slice;

fn class(name: &str, spec: Value) -> AcceleratorClass {
    let metadata = json!({"name": name, "uid": format!("uid-{name}"), "generation": 1});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn one(class: AcceleratorClass) -> BTreeMap<String, AcceleratorClass> {
    [(class.metadata.name.clone().unwrap(), class)].into()
}

fn object(data: Value) -> DynamicObject {
    DynamicObject { types: None, metadata: Default::default(), data }
}

fn slice(pool: &str, generation: i64, devices: Vec<Value>) -> Slice {
    let spec = json!({"pool": {"name": pool, "generation": generation}, "devices": devices});
    Slice::read(object(json!({"spec": spec}))).unwrap()
}

/// `old` is validated, and `new` is in this stage for the namespace `pilot`.
fn rollout(stage: &str) -> AcceleratorClass {
    let implementations = json!([
        {"name": "old", "model": "m1", "stage": "validated"},
        {"name": "new", "model": "m2", "stage": stage, "namespaces": ["pilot"]},
    ]);
    class("big", json!({"implementations": implementations}))
}
