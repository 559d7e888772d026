//! Which hardware a job gets.

use polydra_test_support::Wait;

use super::*;

#[test]
fn a_job_gets_the_first_or_the_cheapest_hardware() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        scene.node("n2", "b2", "");
        scene.add("", "first", 1);
        wait(1).await;
        scene.server.merge("acceleratorclasses", "big", &json!({"spec": {"prefer": "price"}}));
        wait(1).await;
        scene.add("", "cheap", 1);
        wait(1).await;
        assert_eq!(scene.places(["first", "cheap"]), ["a1", "b2"]);
        scene.assert_told("cheap", "gets b2, the cheapest hardware");
    });
}

#[test]
fn a_job_gets_the_fullest_fabric_that_has_room_and_is_spread_only_if_it_asks() {
    in_scene(async |scene| {
        for (node, fabric) in ["x", "y", "y", "z", "z", "z"].into_iter().enumerate() {
            scene.node(&format!("n{node}"), "a1", fabric);
        }
        scene.job("large", 4);
        let large = ["l0", "l1", "l2", "l3"];
        large.iter().for_each(|name| scene.add("large", name, 8));
        scene.job("pair", 2);
        ["p0", "p1"].iter().for_each(|name| scene.add("pair", name, 8));
        wait(5).await;
        assert_eq!(scene.places(["p0", "p1", "l0"]), ["a1/y", "a1/y", "gated"]);
        scene.assert_told("l3", "a1 has no fabric that is large enough");
        let claim = scene.server.get("resourceclaims", &scene.claim_of("p0")).unwrap();
        assert!(claim.to_string().contains(r#"fabric.orValue(\"\") == \"y\""#), "{claim}");

        scene.schedule("p0", "n1", 0..8);
        scene.schedule("p1", "n2", 0..8);
        let apart = json!({"metadata": {"annotations": {"polydra.dev/job-fabric": "any"}}});
        scene.server.merge("pods", "team/l0", &apart);
        wait(5).await;
        assert_eq!(scene.places(large), ["a1"; 4]);
    });
}

#[test]
fn a_claim_names_its_implementation_only_where_another_could_have_the_same_model() {
    in_scene(async |scene| {
        let selectors = |scene: &Scene, pod| {
            let claim = scene.server.get("resourceclaims", &scene.claim_of(pod)).unwrap();
            claim["spec"]["devices"]["requests"][0]["exactly"]["selectors"]
                .as_array()
                .unwrap()
                .len()
        };
        scene.node("n1", "a1", "");
        scene.add("", "plain", 1);
        wait(1).await;
        scene.server.edit("acceleratorclasses", "big", |class| {
            class["spec"]["implementations"][1]["model"] = "a1".into();
        });
        wait(1).await;
        scene.add("", "ambiguous", 1);
        wait(1).await;
        assert_eq!([selectors(scene, "plain"), selectors(scene, "ambiguous")], [1, 2]);
    });
}

#[test]
fn free_devices_on_a_node_with_no_cpu_left_or_a_taint_are_no_room() {
    in_scene(async |scene| {
        scene.node("full", "a1", "");
        scene.node("tainted", "a1", "");
        scene.node("open", "b2", "");
        let taints = json!({"spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]}});
        scene.server.merge("nodes", "tainted", &taints);
        let requesting =
            |cpu: &str| json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
        let metadata = json!({"namespace": "other", "name": "cpu", "uid": "cpu"});
        let spec = json!({"nodeName": "full", "containers": requesting("63500m")});
        scene.server.insert("pods", json!({"metadata": metadata, "spec": spec}));
        for (name, cpu) in [("small", "500m"), ("large", "501m")] {
            let mut pod = pod("", name, 1);
            pod["spec"]["containers"] = requesting(cpu);
            scene.server.insert("pods", pod);
        }
        wait(5).await;
        assert_eq!(scene.places(["small", "large"]), ["a1", "b2"]);
    });
}

#[test]
fn a_pod_that_a_queue_holds_back_is_left_alone_and_takes_no_room() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        let mut queued = pod("", "queued", 8);
        queued["spec"]["schedulingGates"] = json!([{"name": GATE}, {"name": "example.com/queue"}]);
        scene.server.insert("pods", queued);
        wait(20).await;
        assert_eq!(scene.server.list("resourceclaims"), [] as [Value; 0]);
        scene.server.merge(
            "pods",
            "team/queued",
            &json!({"spec": {"schedulingGates": [{"name": GATE}]}}),
        );
        wait(1).await;
        assert_eq!(scene.places(["queued"]), ["a1"]);
    });
}

#[test]
fn a_job_stays_on_the_hardware_of_its_pods_that_succeeded_but_not_of_those_that_failed() {
    for (phase, expected) in [("Succeeded", "b2"), ("Failed", "a1")] {
        in_scene(async |scene| {
            scene.node("n2", "b2", "");
            scene.job("train", 1);
            scene.add("train", "earlier", 1);
            wait(1).await;
            scene.server.merge("pods", "team/earlier", &json!({"status": {"phase": phase}}));
            scene.node("n1", "a1", "");
            scene.restart_controller();
            scene.add("train", "later", 1);
            wait(1).await;
            assert_eq!(scene.places(["later"]), [expected]);
        });
    }
}

#[test]
fn a_pod_waits_with_a_reason_until_its_class_and_a_node_exist() {
    in_scene(async |scene| {
        let class = scene.server.remove("acceleratorclasses", "big").unwrap();
        scene.add("", "early", 1);
        wait(1).await;
        scene.assert_told("early", "there is no AcceleratorClass big");
        scene.server.insert("acceleratorclasses", class);
        wait(60).await;
        scene.assert_told("early", "no node has a device of the class");
        let for_autoscalers = scene.claim_of("early");
        scene.node("n1", "a1", "");
        wait(1).await;
        assert_eq!(scene.places(["early"]), ["a1"]);
        assert_eq!(scene.server.get("resourceclaims", &for_autoscalers), None);
    });
}

#[test]
fn a_job_that_grows_from_one_pod_stays_in_its_fabric_and_one_that_shrinks_is_noticed() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "x");
        scene.node("n2", "a1", "y");
        scene.job("serve", 100);
        scene.add("serve", "s0", 8);
        wait(20).await;
        scene.job("serve", 1);
        wait(40).await;
        scene.schedule("s0", "n1", 0..8);
        scene.job("serve", 2);
        scene.add("serve", "s1", 8);
        wait(5).await;
        assert_eq!(scene.places(["s0", "s1"]), ["a1/x", "gated"]);
    });
}

#[test]
fn a_named_job_waits_for_its_stated_size_and_is_not_bound_by_an_earlier_run() {
    in_scene(async |scene| {
        let add = |scene: &Scene, run: &str, name: &str| {
            let mut pod = pod(run, name, 1);
            pod["metadata"]["labels"] =
                json!({"polydra.dev/job": "nightly", "polydra.dev/job-size": "2"});
            scene.server.insert("pods", pod);
        };
        scene.node("n2", "b2", "");
        add(scene, "monday", "m0");
        wait(20).await;
        scene.assert_told("m0", "waits until all 2 pods");
        add(scene, "monday", "m1");
        wait(1).await;
        assert_eq!(scene.places(["m0", "m1"]), ["b2", "b2"]);
        for name in ["team/m0", "team/m1"] {
            scene.server.merge("pods", name, &json!({"status": {"phase": "Succeeded"}}));
        }
        scene.node("n1", "a1", "");
        ["t0", "t1"].into_iter().for_each(|name| add(scene, "tuesday", name));
        wait(1).await;
        assert_eq!(scene.places(["t0", "t1"]), ["a1", "a1"]);
    });
}

#[test]
fn priority_comes_before_age_and_more_shapes_than_one_pass_takes_all_get_their_turn() {
    in_scene(async |scene| {
        let names = Vec::from_iter((0..220).map(|index| format!("odd{index}")));
        for name in &names {
            let mut pod = pod("", name, 9);
            pod["spec"]["nodeSelector"] = json!({"differs": name});
            scene.server.insert("pods", pod);
        }
        // The placer rests for as long as a pass took on the real clock, so no fixed wait will do.
        let await_events = async |server: &ApiServer, count: usize| {
            let events = async || server.list("events").len();
            let told = Wait::DEFAULT.poll_async(events, |now| *now >= count);
            told.await.unwrap();
        };
        scene.add("", "old", 8);
        await_events(&scene.server, names.len() + 1).await;
        let mut urgent = pod("", "urgent", 8);
        urgent["spec"]["priority"] = 10.into();
        scene.server.insert("pods", urgent);
        await_events(&scene.server, names.len() + 2).await;
        scene.node("n1", "a1", "");
        await_events(&scene.server, 2 * names.len() + 2).await;
        let places = async || scene.places(["old", "urgent"]);
        drop(Wait::DEFAULT.poll_async(places, |now| *now != ["gated"; 2]).await);
        assert_eq!(scene.places(["old", "urgent"]), ["gated", "a1"]);
        scene.assert_told("odd99", "has no node with 9 devices");
    });
}
