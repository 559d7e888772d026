//! `polydra doctor`.

use super::*;
use crate::fleets::mixed;
use crate::objects::*;

fn sick() -> World {
    let mut world = World { dropped: &["taints", "firstAvailable"], ..mixed() };
    let info = json!({"kubeletVersion": "v1.34.1-eks-1", "containerRuntimeVersion": "containerd://1.6.20"});
    world.all("nodes")[4]["status"]["nodeInfo"] = info;
    let problems = [
        "runtime: CDI is turned off in containerd; set enable_cdi = true",
        "registration: the kubelet has not called",
        "a rival has \x1b[2Jregistered",
    ];
    let status = &mut world.all("acceleratornodes")[0]["status"];
    status["problems"] = problems.map(|message| json!({"message": message})).into();
    status["families"] = json!([{"name": "nvidia", "state": "Fenced", "message": problems[2]}]);
    world.all("pods").retain(|own| own["metadata"]["name"] != "agent-b");
    let agent = world.all("pods").iter_mut().find(|own| own["metadata"]["name"] == "agent-a");
    agent.unwrap()["status"]["conditions"][0]["status"] = "False".into();

    let both = |at| json!({"name": format!("d{at}"), "allowMultipleAllocations": true, "consumesCounters": [{"counterSet": "s"}]});
    world.all("resourceslices").extend([
        with(
            slice(OURS, "a", &[]),
            json!({"metadata": {"name": "old"}, "spec": {"pool": {"generation": 1}}}),
        ),
        slice(OURS, "gone", &[json!({"name": "nvidia-0"})]),
        with(
            slice(OURS, "c", &[json!({"name": "ghost"})]),
            json!({"spec": {"pool": {"resourceSliceCount": 2}}}),
        ),
        slice("gpu.example.com", "f", &Vec::from_iter((0..12).map(both))),
    ]);
    let rule = json!({"apiGroups": ["resource.k8s.io"], "resources": ["deviceclasses"], "verbs": ["get", "patch"]});
    world.all("clusterroles").push(json!({"metadata": {"name": "classes"}, "rules": [rule]}));
    let bindings =
        [binding("classes", "Group", "system:authenticated"), binding("admin", "User", "bob")];
    world.all("clusterrolebindings").extend(bindings);
    world.all("validatingadmissionpolicybindings").clear();
    world
}

#[test]
fn a_sound_cluster_passes() {
    assert_snapshot("doctor", &Cluster::new(mixed()).transcript(&["doctor"]));
}

#[test]
fn each_fault_is_found_and_has_a_fix() {
    let cluster = Cluster::new(sick());
    assert_snapshot("doctor-faults", &cluster.transcript(&["doctor"]));
    for finding in cluster.json("doctor")["findings"].as_array().unwrap() {
        assert_eq!(finding["status"] == "ok", finding["fix"] == "", "{finding}");
    }
}

#[test]
fn a_newer_scheduler_is_not_blamed_for_mended_faults() {
    let findings = Cluster::new(World { version: "v1.37.0-gke.1", ..sick() }).json("doctor");
    let all = findings["findings"].as_array().unwrap().iter();
    let statuses = all.filter(|own| own["check"] == "scheduler").map(|own| &own["status"]);
    assert_eq!(Vec::from_iter(statuses), ["info"]);
}
