//! The decisions, on a made-up vendor.

mod daemon_set;
mod hand_back;
mod plan;
mod replicas;
mod takeover;

use std::time::Duration;

use polydra_model::VendorStack;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::args::Target;
use super::decide::step::{Action, Step};
use super::decide::{self, affinity};
use super::goal::Goal;
use super::observed::daemon_set::DaemonSet;
use super::observed::status::Status;
use super::observed::view::View;

const TAKEOVER: &str = "polydra.dev/takeover.acme";
const MODE: &str = "polydra.dev/mode";
const SWITCH: &str = "acme.com/plugin";
const RECORD: &str = "polydra.dev/migrate.acme";

static STACK: VendorStack = VendorStack {
    resources: &["acme.com/*"],
    images: &["acme/plugin"],
    switch_labels: &[polydra_model::SwitchLabel { key: SWITCH, on: "on", off: "off" }],
    host_services: &[polydra_model::HostService {
        is_on: |os_image, _| os_image == "Acme OS",
        how_to_stop: "run acmectl stop",
    }],
    ..VendorStack::EMPTY
};

fn goal(to: Target) -> Goal {
    let (period, stacks) = (Duration::from_secs(10), [("acme", &STACK)].into());
    Goal { to, family: None, force: false, period, stacks }
}

fn typed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

/// One node, as JSON that a test changes.
struct Case {
    node: Value,
    status: Value,
    set: Value,
    pods: Vec<Value>,
}

impl Case {
    /// The vendor serves, with a DaemonSet that has a switch.
    fn with_vendor() -> Self {
        let pod = json!({
            "nodeSelector": {SWITCH: "on"},
            "containers": [{"name": "plugin", "image": "acme/plugin:v1"}],
        });
        let family = json!({
            "name": "acme", "state": "LeftToVendor", "rivalSeen": true,
            "daemonSets": ["ns/plugin"], "resources": ["acme.com/gpu"],
        });
        Self {
            node: json!({
                "metadata": {"name": "a", "resourceVersion": "7", "labels": {SWITCH: "on"}},
            }),
            status: json!({"mode": "device-plugin", "families": [family], "devices": []}),
            set: json!({
                "metadata": {"namespace": "ns", "name": "plugin"},
                "spec": {"selector": {}, "template": {"spec": pod}},
            }),
            pods: Vec::new(),
        }
    }

    /// As after a takeover by hand, which leaves no record.
    fn taken_over(mode: &str) -> Self {
        let mut case = Self::with_vendor();
        case.node["metadata"]["labels"] = json!({SWITCH: "off", TAKEOVER: "true", MODE: mode});
        case.status["mode"] = mode.into();
        case.family(json!({"state": "Served", "takeover": true, "daemonSets": []}));
        case
    }

    fn family(&mut self, fields: Value) {
        for (name, value) in fields.as_object().unwrap() {
            self.status["families"][0][name] = value.clone();
        }
    }

    fn device(&mut self, served_by: &str, holder: Value) {
        let device = json!({"family": "acme", "servedBy": served_by, "holders": [holder]});
        self.status["devices"].as_array_mut().unwrap().push(device);
    }

    fn taint(&mut self, value: &str) {
        let taint = json!({"key": "polydra.dev/migrating", "value": value, "effect": "NoSchedule"});
        self.node["spec"]["taints"] = json!([{"key": "other", "effect": "NoExecute"}, taint]);
    }

    fn view(&self) -> View {
        View {
            node: typed(&self.node),
            status: Status::new(typed(&self.status)),
            pods: self.pods.iter().map(typed).collect(),
            daemon_sets: [("ns/plugin".into(), typed(&self.set))].into(),
        }
    }

    fn step(&self, to: Target) -> Step {
        decide::next(&goal(to), &self.view(), false)
    }

    /// The next step in words, with its delay.
    fn next(&self, to: Target) -> String {
        match self.step(to) {
            Step::Now(action) => action.describe(),
            Step::After { delay, action, .. } => format!("after {delay:?}: {}", action.describe()),
            Step::Wait(awaited) => format!("wait for {awaited}"),
        }
    }

    /// The patch of the node that is the next step.
    fn patch(&self, to: Target) -> Value {
        match self.step(to) {
            Step::Now(Action::Edit(edit)) | Step::After { action: Action::Edit(edit), .. } => {
                edit.patch(&typed(&self.node))
            }
            other => panic!("expected an edit, not {other:?}"),
        }
    }
}
