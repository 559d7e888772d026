//! A pod that asks for an extended resource, beside idle devices that count as it.

use super::*;

const GPU: &str = "example.com/gpu";
const CURE: &str = "polydra migrate --to device-plugin big";

/// The node `big` has four such devices in DRA mode, and the cluster's gate is off.
fn waiting() -> World {
    let mut world = fleet();
    world.job()["spec"] =
        json!({"containers": [{"name": "main", "resources": {"limits": {GPU: "1"}}}]});
    let mut devices = Vec::from_iter((0..4).map(|index| device(index, "m80", 80)));
    devices.iter_mut().for_each(|device| {
        device["attributes"]["resourceName"] = json!({"string": GPU});
        device["attributes"]["extendedResourceName"] = json!({"string": ""});
    });
    let installed = |index| {
        json!({
            "name": format!("d{index}"),
            "family": "acme",
            "servedBy": "DRA",
            "attributes": {"resourceName": GPU},
        })
    };
    let status = json!({"mode": "dra", "devices": Value::from_iter((0..4).map(installed))});
    world.slice("big", "big", devices).add("acceleratornodes", "big", json!({"status": status}));
    world.class(
        "old",
        &format!("device.attributes['polydra.dev'].?extendedResourceName.orValue('') == '{GPU}'"),
    );
    world.edit("deviceclasses", "old")["metadata"]["annotations"] =
        json!({"polydra.dev/extended-resource": GPU});
    world
}

impl World {
    fn turn_the_clusters_gate_on(&mut self) -> &mut Self {
        self.edit("deviceclasses", "old")["spec"]["extendedResourceName"] = GPU.into();
        self
    }

    fn turn_the_kubelets_gate_on(&mut self) -> &mut Self {
        for device in self.edit("resourceslices", "big")["spec"]["devices"].as_array_mut().unwrap()
        {
            device["attributes"]["extendedResourceName"] = json!({"string": GPU});
        }
        self
    }

    /// Sets the status that the kubelet reports for five minutes after a plugin has stopped.
    fn stop_the_plugin(&mut self) -> &mut Self {
        self.edit("nodes", "big")["status"] =
            json!({"capacity": {GPU: "4"}, "allocatable": {GPU: "0"}});
        self
    }

    /// Asserts that there is one finding, which names this cause and ends with this command.
    #[track_caller]
    fn expect_unserved(&self, cause: &str, command: &str) {
        let findings = self.expect("NotOffered", cause)["findings"].take();
        assert_eq!(findings.as_array().unwrap().len(), 1, "{findings:#}");
        assert!(findings[0]["message"].as_str().unwrap().ends_with(command), "{findings:#}");
    }
}

#[test]
fn each_gate_that_is_off_is_named_with_the_command_that_cures_it() {
    let mut world = waiting();
    world.expect_unserved("is off or Polydra's controller is not running", CURE);
    world.on("1.36.3").turn_the_clusters_gate_on().expect_unserved("in the kubelet", CURE);
    world.turn_the_kubelets_gate_on().expect("Fits", "on big");
}

#[test]
fn just_after_a_change_of_mode_no_device_is_called_unhealthy() {
    let follow = "kubectl describe acceleratornode big";
    let mut world = waiting();
    world.stop_the_plugin().expect_unserved("DRAExtendedResource is off", CURE);
    world
        .turn_the_clusters_gate_on()
        .turn_the_kubelets_gate_on()
        .expect_unserved("a change of mode", follow);
    world.on("1.35.6").expect("Fits", "on big");

    let status = &mut world.slice("big", "big", vec![]).edit("acceleratornodes", "big")["status"];
    (status["mode"], status["migrating"]) = ("device-plugin".into(), true.into());
    world.edit("nodes", "big")["spec"]["taints"] =
        json!([{"key": "polydra.dev/migrating", "effect": "NoSchedule"}]);
    world.expect_unserved("a change of mode", follow);
}

#[test]
fn no_cure_is_offered_on_a_node_where_the_pod_could_not_run_anyway() {
    let mut world = waiting();
    world.job()["spec"]["nodeSelector"] = json!({"size": "small"});
    world.expect("NoDevices", "");
    world.job()["spec"] =
        json!({"containers": [{"name": "main", "resources": {"limits": {GPU: "5"}}}]});
    world.expect("NoDevices", "");
}

#[test]
fn of_equally_new_classes_the_first_by_name_serves() {
    let mut world = waiting();
    world
        .turn_the_clusters_gate_on()
        .turn_the_kubelets_gate_on()
        .class("rival", "device.driver == 'example.com'");
    world.edit("deviceclasses", "rival")["spec"]["extendedResourceName"] = GPU.into();
    world.expect("Fits", "on big");
    world.edit("deviceclasses", "rival")["metadata"]["creationTimestamp"] =
        "2026-01-01T00:00:00Z".into();
    world.expect_unserved("another driver's DeviceClass, rival", CURE);
}

#[test]
fn a_tenant_gets_the_controllers_answer() {
    let mut world = waiting();
    world.forbidden = vec!["nodes", "resourceslices"];
    world.event("ResourceNotServed", &format!("run: {CURE}")).expect_unserved("", CURE);
}

#[test]
fn a_paused_family_is_named_with_its_label() {
    let pause = "the family acme is paused by the node label polydra.dev/pause.acme=true";
    let mut world = waiting();
    world.slice("big", "big", vec![]).slice("small", "small", vec![]);
    world.edit("acceleratornodes", "big")["status"]["problems"] = json!([{
        "family": "acme",
        "message": "paused by the node label polydra.dev/pause.acme=true",
    }]);
    assert_eq!(world.expect("NoDevices", "")["notes"], json!([format!("on big, {pause}")]));
    world.job()["spec"] = fleet().job()["spec"].take();
    world.expect("NotOffered", pause);
}

#[test]
fn a_scheduler_that_ignores_the_class_is_suspected_of_lacking_the_gate() {
    let mut world = waiting();
    world.turn_the_clusters_gate_on().turn_the_kubelets_gate_on();
    assert!(!world.expect("Fits", "")["notes"].to_string().contains(CURE));
    world.scheduler_says(&format!("0/2 nodes are available: 2 Insufficient {GPU}."));
    assert!(world.expect("Fits", "")["notes"][0].as_str().unwrap().ends_with(CURE));
}
