//! `polydra doctor`.

use super::*;
use crate::fleets::mixed;
use crate::objects::*;

fn sick() -> World {
    let mut world = World { dropped: &["taints", "firstAvailable"], ..mixed() };
    let info = json!({
        "kubeletVersion": "v1.34.1-eks-1",
        "containerRuntimeVersion": "containerd://1.6.20",
    });
    world.all("nodes")[4]["status"]["nodeInfo"] = info;
    let problems = [
        "runtime: CDI is turned off in containerd; set enable_cdi = true",
        "registration: the kubelet has not called",
        "a rival has \x1b[2Jregistered",
    ];
    let status = &mut world.all("acceleratornodes")[0]["status"];
    status["problems"] = problems.map(|message| json!({"message": message})).into();
    status["families"] = json!([{"name": "nvidia", "state": "Fenced", "message": problems[2]}]);
    world.all("pods").retain(|pod| pod["metadata"]["name"] != "agent-b");
    let agent = world.all("pods").iter_mut().find(|pod| pod["metadata"]["name"] == "agent-a");
    agent.unwrap()["status"]["conditions"][0]["status"] = "False".into();

    let both = |index| {
        json!({
            "name": format!("d{index}"),
            "allowMultipleAllocations": true,
            "consumesCounters": [{"counterSet": "s"}],
        })
    };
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
    let rule = json!({
        "apiGroups": ["resource.k8s.io"],
        "resources": ["deviceclasses"],
        "verbs": ["get", "patch"],
    });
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

/// The findings of one check, each as its status, message, subjects and fix.
fn findings(world: World, check: &str) -> Vec<String> {
    let all = Cluster::new(world).json("doctor")["findings"].take();
    let of_check = all.as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    let line = |finding: &Value| {
        ["status", "message", "about", "fix"]
            .map(|field| finding[field].to_string())
            .join(" ")
            .replace('"', "")
    };
    of_check.map(line).collect()
}

#[test]
fn each_scheduler_fault_is_reported_on_exactly_the_patch_releases_that_have_it() {
    let releases = [
        "v1.34.9",
        "v1.35.5",
        "v1.35.6",
        "v1.36.1",
        "v1.36.2",
        "v1.37.0-gke.1",
        "v1.37.1",
        "v1.37.2",
        "v1.38.0",
    ];
    let reported = releases.map(|version| {
        let mut world = World { version, ..sick() };
        let rule =
            json!({"metadata": {"name": "rule"}, "spec": {"taint": {"effect": "NoExecute"}}});
        world.all("devicetaintrules").push(rule);
        findings(world, "scheduler").join("\n")
    });
    for (phrase, expected) in [
        ("failed one claim with allocationMode: All", ".x.x....."),
        ("matches a shared device can crash", "x........"),
        ("than one of its pool's slices has", "x........"),
        ("tries every order", "xxx......"),
        ("are miscounted", "xxxx....."),
        ("slows the scheduling", ".xxxx...."),
        ("allocated twice", ".....xxx."),
        ("have no selector", "xxxxxx..."),
        ("do not evict", "xxxxxxx.."),
        ("when the number of devices changes", "xxxxxxxx."),
        ("no known fault", "........x"),
        ("whole node with allocationMode: All", "........."),
    ] {
        let seen = String::from_iter(
            reported.iter().map(|text| if text.contains(phrase) { 'x' } else { '.' }),
        );
        assert_eq!(seen, expected, "{phrase}");
    }
}

#[test]
fn no_gate_is_advised_on_a_release_that_it_would_open_to_a_crash() {
    let (capacity, counters) = ("DRAConsumableCapacity", "DRAPartitionableDevices");
    for (version, advised) in [
        ("v1.32.3", &[][..]),
        ("v1.33.4", &[counters]),
        ("v1.34.3", &[counters]),
        ("v1.35.5", &[capacity]),
        ("v1.35.6", &[capacity, counters]),
        ("v1.36.1", &[capacity]),
    ] {
        let dropped = &["allowMultipleAllocations", "sharedCounters"];
        let text = findings(World { version, dropped, ..mixed() }, "gates").join("\n");
        let is_advised = |gate: &&str| text.contains(&format!("{gate}=true"));
        assert_eq!(
            Vec::from_iter([capacity, counters].into_iter().filter(is_advised)),
            advised,
            "{text}"
        );
    }
}

#[test]
fn a_node_fails_whose_kubelet_would_not_prepare_what_the_scheduler_gives_out() {
    let world = |prepared: &[&str], driver: &str| {
        let mut world = World { version: "v1.36.3", dropped: &[], ..mixed() };
        let class = class("old", &format!("device.driver == '{driver}'"));
        world
            .all("deviceclasses")
            .push(with(class, json!({"spec": {"extendedResourceName": GPU}})));
        for slice in world.all("resourceslices") {
            let is_prepared = prepared.iter().any(|node| slice["spec"]["nodeName"] == *node);
            let offered_as = if is_prepared { GPU } else { "" };
            for device in slice["spec"]["devices"].as_array_mut().into_iter().flatten() {
                device["attributes"]["extendedResourceName"] = json!({"string": offered_as});
            }
        }
        world
    };
    let found = findings(world(&["a"], OURS), "resources").concat();
    assert!(
        found.starts_with("failed the scheduler gives out nvidia.com/gpu")
            && found.contains(" [b] "),
        "{found}"
    );
    assert!(
        outcome(&mut Cluster::new(world(&["a"], OURS)).polydra("doctor")).ends_with("exit 1\n")
    );
    for sound in [world(&["a", "b"], OURS), world(&[], "gpu.example.com")] {
        assert!(findings(sound, "resources").concat().starts_with("ok "));
    }
}

#[test]
fn a_rule_is_reported_only_if_it_matches_on_none_of_its_documents_nodes() {
    let (typo, rare) = (
        json!({"rule": "exclude[0]", "devices": "model: l44"}),
        json!({"rule": "exclude[1]", "devices": "model: l4"}),
    );
    let mut world = mixed();
    let statuses = [(1, json!([typo, rare])), (1, json!([typo])), (2, json!([]))];
    for (report, (document, rules)) in world.all("acceleratornodes").iter_mut().zip(statuses) {
        (report["status"]["configDocument"], report["status"]["unmatchedRules"]) =
            (document.into(), rules);
    }
    let found = findings(world, "config");
    assert_eq!(found.len(), 1, "{found:?}");
    assert!(
        found[0].starts_with("warning exclude[0] (model: l44)") && found[0].contains("[a,b]"),
        "{found:?}"
    );
}

#[test]
fn a_node_with_nothing_to_offer_needs_no_slice() {
    let gpu = device("nvidia-0", "l4", 24, "DRA");
    let faulty = with(gpu.clone(), json!({"health": {"state": "Unhealthy"}}));
    let mut world = mixed();
    for (name, mode, devices) in [
        ("empty", "dra", vec![]),
        ("faulty", "dra", vec![faulty]),
        ("leaving", "device-plugin", vec![gpu.clone()]),
        ("silent", "dra", vec![gpu]),
    ] {
        world.all("nodes").push(node(name, json!({})));
        world
            .all("acceleratornodes")
            .push(with(report(name, &devices), json!({"status": {"mode": mode}})));
        world.all("pods").push(agent(name));
    }
    let found = findings(world, "slices");
    assert!(found.len() == 1 && found[0].contains("have no slice [silent]"), "{found:?}");
}

#[test]
fn an_autoscaled_node_is_reported_once_and_only_in_dra_mode() {
    let label = "cloud.google.com/gke-accelerator";
    let objection =
        format!("Cluster Autoscaler counts a node with the label {label} as unready in DRA mode");
    let mut world = mixed();
    world
        .all("nodes")
        .iter_mut()
        .for_each(|node| node["metadata"]["labels"][label] = "h100".into());
    world.all("nodes")[1]["metadata"]["labels"]["cloud.google.com/gke-gpu-dra-driver"] =
        "true".into();
    for (report, mode) in
        world.all("acceleratornodes").iter_mut().zip(["dra", "dra", "device-plugin", "dra"])
    {
        report["status"]["mode"] = mode.into();
    }
    world.all("acceleratornodes")[0]["status"]["problems"] =
        json!([{"message": format!("{objection}; label it")}]);
    let text = outcome(&mut Cluster::new(world).polydra("doctor"));
    let lines = Vec::from_iter(text.lines().filter(|line| line.contains("Autoscaler")));
    assert_eq!(lines, [format!("warning  scaling    {objection}: a")]);
}

#[test]
fn a_class_that_lacks_its_name_fails_only_with_the_gate_on_and_no_competing_class() {
    let found = |dropped, has_competitor: bool| {
        let mut world = World { dropped, ..mixed() };
        let annotated =
            json!({"metadata": {"annotations": {"polydra.dev/extended-resource": GPU}}});
        let competitor =
            with(class("rival", "false"), json!({"spec": {"extendedResourceName": GPU}}));
        world.all("deviceclasses").push(with(class("old", "true"), annotated));
        world.all("deviceclasses").extend(has_competitor.then_some(competitor));
        findings(world, "resources").concat()
    };
    let unnamed = found(&[], false);
    assert!(
        unnamed.starts_with("failed ") && unnamed.contains("names [nvidia.com/gpu]"),
        "{unnamed}"
    );
    assert!(found(&[], true).starts_with("ok "));
    assert_eq!(found(&["extendedResourceName"], false), "");
}
