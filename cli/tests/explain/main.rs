//! `polydra explain` against staged objects. The end-to-end suite compares it with a real
//! scheduler.

#![cfg(test)]

mod allocator;
mod causes;
mod compatibility;
mod old_manifests;
mod output;
mod parts;
mod releases;
mod selectors;
mod shipped;
mod world;

use serde_json::{Value, json};
use world::World;

const REFUSED: &str = "0/2 nodes are available: 2 cannot allocate all claims.";

/// Two nodes with four devices each, in two pairs, and the pod `job`, which waits for one.
fn fleet() -> World {
    let mut world = World::new();
    for (node, model, gib) in [("big", "m80", 80), ("small", "m24", 24)] {
        world.node(node, (0..4).map(|index| device(index, model, gib)).collect());
    }
    world.class("gpu", "device.driver == 'polydra.dev'");
    let condition = json!({"type": "PodScheduled", "status": "False", "message": REFUSED});
    let container =
        json!({"name": "main", "image": "train:1", "resources": {"claims": [{"name": "own"}]}});
    let pod = json!({
        "spec": {
            "containers": [container],
            "resourceClaims": [{"name": "own", "resourceClaimName": "gpus"}],
        },
        "status": {"phase": "Pending", "conditions": [condition]},
    });
    world.add("pods", "ml/job", pod).ask(json!({}));
    world
}

fn device(index: usize, model: &str, gib: u32) -> Value {
    json!({"name": format!("d{index}"), "capacity": {
        "memory": {"value": format!("{gib}Gi")},
    }, "attributes": {
        "model": {"string": model}, "memoryGiB": {"int": gib}, "pair": {"int": index / 2},
        "precisions": {"string": "fp16,bf16"}, "driverVersion": {"version": "550.54.0"},
    }})
}

fn selectors(condition: &str) -> Value {
    let expression = format!("cel.bind(a, device.attributes['polydra.dev'], {condition})");
    json!([{"cel": {"expression": expression}}])
}

fn exactly(name: &str, mut fields: Value) -> Value {
    fields.as_object_mut().unwrap().entry("deviceClassName").or_insert("gpu".into());
    json!({"name": name, "exactly": fields})
}

fn changes(report: &Value) -> Vec<&str> {
    report["nearest"]
        .as_array()
        .unwrap()
        .iter()
        .map(|nearest| nearest["change"].as_str().unwrap())
        .collect()
}

impl World {
    fn node(&mut self, name: &str, devices: Vec<Value>) -> &mut Self {
        self.add("nodes", name, json!({"metadata": {"labels": {"size": name}}, "spec": {}}));
        self.slice(name, name, devices)
    }

    fn slice(&mut self, name: &str, node: &str, devices: Vec<Value>) -> &mut Self {
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let spec =
            json!({"driver": "polydra.dev", "nodeName": node, "pool": pool, "devices": devices});
        self.add("resourceslices", name, json!({"spec": spec}))
    }

    fn class(&mut self, name: &str, expression: &str) -> &mut Self {
        let spec = json!({"selectors": [{"cel": {"expression": expression}}]});
        self.add("deviceclasses", name, json!({"spec": spec}))
    }

    fn claim(&mut self, devices: Value) -> &mut Self {
        self.add("resourceclaims", "ml/gpus", json!({"spec": {"devices": devices}}))
    }

    fn ask(&mut self, fields: Value) -> &mut Self {
        self.claim(json!({"requests": [exactly("gpu", fields)]}))
    }

    /// Gives a device to a claim and a pod of another namespace, both with this name.
    fn hold(&mut self, name: &str, pool: &str, device: &str, mut result: Value) -> &mut Self {
        let more =
            [("request", "gpu"), ("driver", "polydra.dev"), ("pool", pool), ("device", device)];
        more.into_iter().for_each(|(key, value)| result[key] = value.into());
        let status = json!({
            "allocation": {"devices": {"results": [result]}},
            "reservedFor": [{"name": name}],
        });
        self.add("resourceclaims", &format!("other/{name}"), json!({"spec": {}, "status": status}))
    }

    fn job(&mut self) -> &mut Value {
        self.edit("pods", "job")
    }

    fn scheduler_says(&mut self, message: &str) -> &mut Self {
        self.job()["status"]["conditions"][0]["message"] = message.into();
        self
    }

    fn event(&mut self, reason: &str, message: &str) -> &mut Self {
        let event = json!({"involvedObject": {"uid": "job"}, "reason": reason, "message": message});
        self.add("events", "ml/event", event)
    }
}
