//! A cluster with the class `training`, whose H100 is validated and whose MI300X is a canary.

use std::process::Command;

use polydra_test_support::{ApiServer, Listener, Reply};
use serde_json::{Value, json};

pub const CLASSES: &str = "acceleratorclasses";
pub const RUNS: &str = "acceptanceruns";
pub const PROMOTE: &str = "promote training mi300x";

pub struct World {
    pub server: ApiServer,
    listener: Listener,
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl World {
    /// It has a baseline, `base`, with a speed of 1000, and no run on the canary.
    pub fn new() -> Self {
        let server = ApiServer::new();
        server.hook(|request| {
            let review = json!({"status": {"userInfo": {"username": "ada"}}});
            (request.resource == "selfsubjectreviews").then(|| Reply::ok(review))
        });
        let world = Self { listener: server.listen("team"), server };
        let counts = |name, free| json!({"name": name, "matching": 8, "free": free});
        let status = json!({
            "observedGeneration": 1, "implementations": [counts("h100", 3), counts("mi300x", 8)],
        });
        let spec = json!({
            "acceptance": {"figures": {"speed": {"minPercent": 90}}},
            "implementations": [
                {"name": "h100", "model": "h100", "stage": "validated", "pricePerHour": 2.5},
                {"name": "mi300x", "vendor": "amd", "stage": "canary", "namespaces": ["pilot"]},
            ],
        });
        world.add_class("training", spec, status);
        world.publish("a", "nvidia", "h100", json!({}));
        world.publish("b", "amd", "mi300x", json!({}));
        let device = json!({"implementation": "h100", "vendor": "nvidia", "model": "h100"});
        let on_h100 = json!({"implementation": "h100", "records": [{"devices": [device]}]});
        world.add_run("base", 1000, on_h100);
        world
    }

    pub fn add_class(&self, name: &str, spec: Value, status: Value) {
        let class = json!({
            "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
            "metadata": {"name": name, "generation": 1}, "spec": spec, "status": status,
        });
        self.server.insert(CLASSES, class);
    }

    /// Gives the node one device, with the typed attributes of `more` over the usual ones.
    pub fn publish(&self, node: &str, vendor: &str, model: &str, more: Value) {
        let usual = json!({
            "vendor": {"string": vendor}, "model": {"string": model}, "stack": {"string": ""},
            "memoryGiB": {"int": 80}, "driverVersion": {"version": "6.10.5"},
        });
        let spec = json!({
            "driver": "polydra.dev", "pool": {"name": node, "generation": 1},
            "devices": [{"name": "device", "attributes": with(usual, more)}],
        });
        self.server.remove("resourceslices", node);
        self.server.insert("resourceslices", json!({"metadata": {"name": node}, "spec": spec}));
    }

    /// Stores the newest run. Unless `more` says otherwise, it passed on the canary.
    pub fn add_run(&self, name: &str, speed: u32, more: Value) {
        let device = json!({
            "implementation": "mi300x", "vendor": "amd", "model": "mi300x", "memoryGiB": 80,
            "driverVersion": "6.10.05",
        });
        let usual = json!({
            "class": "training", "implementation": "mi300x", "count": 1, "result": "Passed",
            "startedAt": format!("2026-01-01T00:00:{:02}Z", self.server.list(RUNS).len()),
            "figures": {"speed": speed}, "records": [{"devices": [device]}],
        });
        let run = json!({
            "apiVersion": "polydra.dev/v1beta1", "kind": "AcceptanceRun",
            "metadata": {"name": name, "labels": {"polydra.dev/class": "training"}},
            "spec": with(usual, more),
        });
        self.server.insert(RUNS, run);
    }

    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        self.server.edit(CLASSES, "training", |class| change(&mut class["spec"]));
    }

    pub fn class(&self) -> Value {
        self.server.get(CLASSES, "training").unwrap()
    }

    /// The changes that the class records for the MI300X, oldest first.
    pub fn trace(&self) -> Vec<Value> {
        let class = self.class();
        let trace = class["metadata"]["annotations"]["stage.polydra.dev/mi300x"].as_str();
        trace.unwrap().lines().map(|line| line.parse().unwrap_or_else(|_| line.into())).collect()
    }

    #[track_caller]
    fn run(&self, args: &str, code: i32) -> Printed {
        let mut command = Command::new(env!("CARGO_BIN_EXE_polydra"));
        command.env_clear().env("KUBECONFIG", self.listener.kubeconfig()).args(args.split(' '));
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|raw| String::from_utf8(raw).unwrap());
        assert_eq!(output.status.code(), Some(code), "{args}\n{out}{err}");
        Printed { out, err }
    }

    #[track_caller]
    pub fn succeeds(&self, args: &str) -> Printed {
        self.run(args, 0)
    }

    /// Checks that the command fails with this cause, and leaves the class as it was.
    #[track_caller]
    pub fn refuses(&self, args: &str, cause: &str) {
        let before = self.class();
        assert_contains(&self.run(args, 1).err, cause);
        assert_eq!(self.class(), before);
    }

    #[track_caller]
    pub fn fails(&self, args: &str, code: i32, cause: &str) {
        assert_contains(&self.run(args, code).err, cause);
    }
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in\n{text}");
}
