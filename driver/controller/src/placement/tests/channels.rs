//! Each job in a fabric has one channel, and no other job has it.

use polydra_api::placement::{CHANNEL, channel_labels};
use polydra_model::channels::Channel;

use super::*;

impl Scene {
    /// Adds a node whose runtime has channels.
    fn node_with_channels(&self, name: &str, fabric: &str) {
        let mut catalogs = polydra_families::catalogs().iter();
        let rule = catalogs.find_map(|catalog| catalog.channels.as_ref()).unwrap();
        self.node(name, "a1", fabric);
        self.server.edit("resourceslices", name, |slice| {
            for device in slice["spec"]["devices"].as_array_mut().unwrap() {
                device["attributes"]["runtime"] = json!({"string": rule.runtime});
            }
        });
    }

    fn channel_of(&self, pod: &str) -> Option<u32> {
        let claim = self.server.get("resourceclaims", &self.claim_of(pod)).unwrap();
        claim["metadata"]["labels"][CHANNEL].as_str().map(|number| number.parse().unwrap())
    }

    /// Places the Job `train` with the one pod `t0`, and returns its channel.
    async fn place_first_pod(&self) -> u32 {
        self.node_with_channels("n1", "x");
        self.job("train", 1);
        self.add("train", "t0", 1);
        wait(5).await;
        self.channel_of("t0").unwrap()
    }
}

/// A claim of another tenant's job.
fn rival(number: u32, fabric: &str) -> Value {
    let channel = Channel { number, job: format!("rival{number}"), fabric: fabric.into() };
    let (name, labels) = (format!("{fabric}-{number}"), channel_labels(&channel));
    json!({"metadata": {"namespace": "other", "name": name, "labels": labels}, "spec": {}})
}

#[test]
fn a_job_keeps_its_channel_through_a_restart_and_only_a_job_in_a_fabric_has_one() {
    in_scene(async |scene| {
        scene.node_with_channels("n1", "x");
        for (job, name) in [("one", "one0"), ("one", "one1"), ("two", "two0"), ("", "alone")] {
            scene.job(job, 2);
            scene.add(job, name, 1);
        }
        wait(5).await;
        scene.restart_controller();
        scene.add("two", "two1", 1);
        wait(5).await;
        let [one, two] = ["one0", "two0"].map(|pod| scene.channel_of(pod).unwrap());
        assert!(one != two && one.min(two) > 0, "{one} and {two}");
        let others = ["one1", "two1", "alone"].map(|pod| scene.channel_of(pod));
        assert_eq!(others, [Some(one), Some(two), None]);
    });
}

#[test]
fn a_job_passes_over_a_channel_that_is_taken_and_keeps_the_next_once_that_is_free() {
    in_scene(async |scene| {
        let usual = scene.place_first_pod().await;
        scene.delete("t0");
        scene.server.insert("resourceclaims", rival(usual, "x"));
        scene.server.insert("resourceclaims", rival(usual + 1, "another"));
        scene.add("train", "t1", 1);
        wait(5).await;
        assert_eq!(scene.channel_of("t1"), Some(usual + 1));
        scene.server.remove("resourceclaims", &format!("other/x-{usual}"));
        scene.restart_controller();
        scene.add("train", "t2", 1);
        wait(5).await;
        assert_eq!(scene.channel_of("t2"), Some(usual + 1));
    });
}

#[test]
fn a_channel_that_an_earlier_leader_gives_away_after_the_choice_is_not_used() {
    in_scene(async |scene| {
        let usual = scene.place_first_pod().await;
        scene.delete("t0");
        let server = scene.server.clone();
        scene.server.hook(move |request| {
            if request.body["kind"] == "ResourceClaim" {
                server.insert("resourceclaims", rival(usual, "x"));
            }
            None
        });
        scene.add("train", "t1", 1);
        wait(10).await;
        assert_eq!(scene.places(["t1"]), ["a1/x"]);
        assert_eq!(scene.channel_of("t1"), Some(usual + 1));
        assert_eq!(scene.server.list("resourceclaims").len(), 2);
    });
}

#[test]
fn a_claim_that_an_earlier_leader_left_does_not_hold_up_a_job_that_runs() {
    in_scene(async |scene| {
        let usual = scene.place_first_pod().await;
        scene.schedule("t0", "n1", 0..1);
        scene.server.insert("resourceclaims", rival(usual, "x"));
        scene.add("train", "t1", 1);
        wait(5).await;
        assert_eq!(scene.places(["t1"]), ["a1/x"]);
        assert_eq!(scene.channel_of("t1"), Some(usual));
    });
}

#[test]
fn the_claims_that_a_waiting_job_showed_autoscalers_are_replaced_by_ones_with_its_channel() {
    in_scene(async |scene| {
        scene.node_with_channels("n1", "x");
        scene.job("train", 2);
        ["t0", "t1"].into_iter().for_each(|name| scene.add("train", name, 8));
        wait(20).await;
        assert_eq!(scene.channel_of("t0"), None);
        scene.node_with_channels("n2", "x");
        wait(5).await;
        assert_eq!(scene.places(["t0", "t1"]), ["a1/x", "a1/x"]);
        assert_eq!(scene.channel_of("t0"), Some(scene.channel_of("t1").unwrap()));
        assert_eq!(scene.server.list("resourceclaims").len(), 2);
    });
}

#[test]
fn a_job_waits_with_the_cause_in_its_events_until_a_channel_is_free() {
    in_scene(async |scene| {
        scene.node_with_channels("n1", "x");
        (1..2048).for_each(|number| scene.server.insert("resourceclaims", rival(number, "x")));
        scene.job("train", 1);
        scene.add("train", "t0", 1);
        wait(10).await;
        assert_eq!(scene.places(["t0"]), ["gated"]);
        scene.assert_told("t0", "the fabric x has no free channel");
        assert_eq!(scene.server.list("resourceclaims").len(), 2047);
        scene.server.remove("resourceclaims", "other/x-7");
        wait(40).await;
        assert_eq!(scene.channel_of("t0"), Some(7));
    });
}
