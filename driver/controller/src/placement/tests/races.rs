//! Jobs that compete, and writes that fail halfway.

use polydra_test_support::Reply;

use super::*;

#[test]
fn two_jobs_whose_pods_arrive_in_turns_do_not_each_take_half() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        scene.job("one", 2);
        scene.job("two", 2);
        for (job, name) in [("one", "one0"), ("two", "two0"), ("two", "two1"), ("one", "one1")] {
            scene.add(job, name, 4);
            wait(5).await;
        }
        let all = ["one0", "one1", "two0", "two1"];
        assert_eq!(scene.places(all), ["a1", "a1", "gated", "gated"]);
        scene.restart_controller();
        wait(5).await;
        assert_eq!(scene.places(all), ["a1", "a1", "gated", "gated"]);
        scene.delete("one0");
        scene.delete("one1");
        wait(1).await;
        assert_eq!(scene.places(["two0", "two1"]), ["a1", "a1"]);
    });
}

#[test]
fn a_small_pod_waits_until_a_large_one_that_it_could_displace_has_its_node() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        scene.node("n2", "a1", "");
        scene.node("n3", "a1", "");
        scene.add("", "earlier", 1);
        wait(1).await;
        scene.schedule("earlier", "n3", 0..1);
        scene.job("mixed", 3);
        [("s0", 1), ("large", 8), ("s1", 1)]
            .into_iter()
            .for_each(|(name, count)| scene.add("mixed", name, count));
        wait(1).await;
        assert_eq!(scene.places(["large", "s0", "s1"]), ["a1", "gated", "gated"]);
        scene.schedule("large", "n1", 0..8);
        wait(1).await;
        assert_eq!(scene.places(["s0", "s1"]), ["a1", "a1"]);
    });
}

#[test]
fn a_replacement_comes_before_an_older_job_and_waits_for_its_peers_hardware() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        scene.job("train", 2);
        ["t0", "t1"].into_iter().for_each(|name| scene.add("train", name, 4));
        wait(1).await;
        scene.schedule("t0", "n1", 0..4);
        scene.schedule("t1", "n1", 4..8);
        scene.add("", "other", 4);
        wait(5).await;
        scene.add("train", "t2", 4);
        wait(5).await;
        scene.assert_told("t2", "the other pods of Job train run on a1, which has too few free");
        scene.delete("t1");
        scene.restart_controller();
        wait(5).await;
        assert_eq!(scene.places(["t2", "other"]), ["a1", "gated"]);
    });
}

#[test]
fn a_gate_that_was_lifted_although_its_answer_was_lost_still_binds_the_job() {
    in_scene(async |scene| {
        scene.node("n2", "b2", "");
        let server = scene.server.clone();
        let outage = scene.server.hook(move |request| {
            let lifts_gate = request.body.to_string().contains(r#""op":"remove""#);
            if lifts_gate && request.name == "t0" {
                server.execute(request).ok();
            }
            lifts_gate.then(|| Reply::error(504))
        });
        scene.job("train", 2);
        ["t0", "t1"].into_iter().for_each(|name| scene.add("train", name, 4));
        wait(1).await;
        assert_eq!(scene.places(["t0", "t1"]), ["b2", "gated"]);
        scene.node("n1", "a1", "");
        scene.server.remove_hook(outage);
        wait(10).await;
        assert_eq!(scene.places(["t0", "t1"]), ["b2", "b2"]);
    });
}

#[test]
fn a_patch_that_arrives_after_the_job_has_been_decided_again_changes_nothing() {
    in_scene(async |scene| {
        scene.node("n2", "b2", "");
        let lifts_gate = |request: &polydra_test_support::Request| {
            request.body.to_string().contains(r#""op":"remove""#)
        };
        scene.server.fail(504, lifts_gate);
        scene.add("", "only", 1);
        wait(1).await;
        let late = scene.server.requests().into_iter().find(lifts_gate).unwrap();
        scene.node("n1", "a1", "");
        wait(10).await;
        assert!(scene.server.execute(&late).is_err());
        assert_eq!(scene.server.list("resourceclaims").len(), 1);
        let current = scene.server.requests().into_iter().rfind(lifts_gate).unwrap();
        assert!(scene.server.execute(&current).is_ok());
        assert_eq!(scene.places(["only"]), ["a1"]);
    });
}

#[test]
fn a_claim_that_is_refused_stops_the_whole_job_and_leaves_no_other_claim() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        let quota = scene.server.hook(|request| {
            let name = request.body["metadata"]["name"].as_str()?;
            name.starts_with("t1-").then(|| Reply::failure(403, "Forbidden", "exceeded quota"))
        });
        scene.job("train", 2);
        ["t0", "t1"].into_iter().for_each(|name| scene.add("train", name, 4));
        wait(60).await;
        assert_eq!(scene.places(["t0", "t1"]), ["gated", "gated"]);
        assert_eq!(scene.server.list("resourceclaims").len(), 0);
        scene.assert_told("t0", "exceeded quota");
        let requests = scene.server.requests().len();
        assert!(requests < 200, "{requests} requests in a minute");
        scene.server.remove_hook(quota);
        wait(40).await;
        assert_eq!(scene.places(["t0", "t1"]), ["a1", "a1"]);
    });
}

#[test]
fn an_owner_that_cannot_be_read_is_not_taken_for_one_that_is_gone() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        scene.job("train", 3);
        let outage = scene.server.fail(500, |request| request.resource == "jobs");
        scene.add("train", "t0", 4);
        wait(20).await;
        scene.assert_told("t0", "cannot read the pod or its owner");
        scene.server.remove_hook(outage);
        wait(40).await;
        scene.assert_told("t0", "needs room for 3 pods");
        assert_eq!(scene.places(["t0"]), ["gated"]);
    });
}

#[test]
fn a_conflict_in_the_quota_does_not_pass_for_a_claim_that_exists() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        let conflict = scene.server.fail(409, |request| request.body["kind"] == "ResourceClaim");
        scene.add("", "only", 1);
        wait(5).await;
        assert_eq!(scene.places(["only"]), ["gated"]);
        scene.server.remove_hook(conflict);
        wait(10).await;
        assert_eq!(scene.places(["only"]), ["a1"]);
        assert!(scene.server.get("resourceclaims", &scene.claim_of("only")).is_some());
    });
}

#[test]
fn two_jobs_that_start_in_stages_never_both_begin_but_a_whole_one_may_use_overdue_room() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        scene.job("one", 3);
        scene.job("two", 3);
        scene.add("one", "one0", 2);
        wait(5).await;
        scene.schedule("one0", "n1", 0..2);
        scene.add("two", "two0", 2);
        scene.add("", "whole", 4);
        scene.restart_controller();
        wait(60).await;
        assert_eq!(scene.places(["two0", "whole"]), ["gated", "gated"]);
        wait(600).await;
        assert_eq!(scene.places(["two0", "whole"]), ["gated", "a1"]);
        scene.delete("whole");
        wait(5).await;
        assert_eq!(scene.places(["two0"]), ["gated"]);
        scene.job("one", 1);
        wait(40).await;
        assert_eq!(scene.places(["two0"]), ["a1"]);
    });
}

#[test]
fn a_waiting_job_gives_up_its_quota_to_one_that_has_room() {
    in_scene(async |scene| {
        scene.node("n1", "a1", "");
        scene.job("large", 2);
        ["l0", "l1"].into_iter().for_each(|name| scene.add("large", name, 8));
        wait(20).await;
        assert_eq!(scene.server.list("resourceclaims").len(), 2);
        let server = scene.server.clone();
        scene.server.fail(403, move |request| {
            request.body["kind"] == "ResourceClaim" && server.list("resourceclaims").len() >= 2
        });
        scene.add("", "small", 1);
        wait(10).await;
        assert_eq!(scene.places(["small"]), ["a1"]);
    });
}
