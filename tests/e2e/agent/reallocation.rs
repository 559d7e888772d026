//! A claim whose allocation changes with no call from the kubelet, and the real hook of its spec.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use polydra_sim::nvidia::Gpu;
use serde_json::{Value, json};

use crate::node::*;

/// Runs the hooks that the spec has for all of its devices, as a runtime does for a container.
fn create_container(spec: &Value, pod: &str) -> Result<(), String> {
    let bundle = tempfile::tempdir().unwrap();
    let annotations = json!({"io.kubernetes.cri.sandbox-uid": pod});
    let config = json!({"root": {"path": "rootfs"}, "annotations": annotations});
    fs::write(bundle.path().join("config.json"), config.to_string()).unwrap();
    for hook in spec["containerEdits"]["hooks"].as_array().into_iter().flatten() {
        let args = hook["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let mut command = Command::new(hook["path"].as_str().unwrap());
        command.args(args.skip(1)).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let state = json!({"bundle": bundle.path(), "pid": std::process::id()});
        child.stdin.take().unwrap().write_all(state.to_string().as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
    }
    Ok(())
}

/// The device node that a container gets by the CDI name of a claim's device.
fn node_named(spec: &Value, uid: &str, device: &str) -> Value {
    let mut devices = spec["devices"].as_array().unwrap().iter();
    let named = devices.find(|entry| entry["name"] == format!("claim_{uid}_{device}"));
    named.unwrap()["containerEdits"]["deviceNodes"][0]["path"].clone()
}

/// A node with a claim that is prepared with the first GPU, for the pod `old`.
fn prepared() -> (SimulatedNode, String) {
    let mut node = SimulatedNode::new(&[h100(), Gpu::h100(SECOND_BUS, 1)], "");
    node.start(None);
    let uid = node.claim(GPU, json!({}));
    node.claims.reserve(&uid, &["old"]);
    assert_eq!(node.prepare(&uid), Outcome::Done);
    (node, uid)
}

#[test]
fn no_container_gets_the_old_device_and_the_kubelets_name_comes_to_mean_the_new_one() {
    let (mut node, uid) = prepared();
    let first_spec = node.spec(&uid).unwrap();
    assert_eq!(node_named(&first_spec, &uid, GPU), "/dev/nvidia0");
    node.claims.allocate(&uid, &[SECOND_GPU], &json!({}));
    node.claims.reserve(&uid, &["new"]);

    // The second container is one that the runtime had begun to make from the same spec.
    for _ in 0..2 {
        let refusal = create_container(&first_spec, "new").unwrap_err();
        assert!(refusal.contains("is no longer allocated the devices"), "{refusal}");
    }
    let spec = node.spec(&uid).unwrap();
    assert_eq!(node_named(&spec, &uid, GPU), "/dev/nvidia1");
    assert_eq!(create_container(&spec, "new"), Ok(()));
    assert_eq!(node.prepare(&uid), Outcome::Done);
    assert_eq!(node.spec(&uid).unwrap(), spec);

    // This node has no runtime to say that the old container has ended.
    for device in [GPU, SECOND_GPU] {
        assert!(node.refusal_of(device).contains("is still held"), "{device}");
    }
    assert_eq!(node.unprepare(&uid), Outcome::Done);
    node.hold(GPU);
}

#[test]
fn a_further_pod_is_admitted_by_an_agent_and_never_without_one() {
    let (mut node, uid) = prepared();
    node.claims.reserve(&uid, &["old", "second"]);
    assert_eq!(create_container(&node.spec(&uid).unwrap(), "second"), Ok(()));

    node.stop();
    let spec = node.spec(&uid).unwrap();
    assert_eq!(["old", "second"].map(|pod| create_container(&spec, pod)), [Ok(()), Ok(())]);
    let refusal = create_container(&spec, "third").unwrap_err();
    assert!(refusal.contains("no agent of Polydra answers"), "{refusal}");
}

#[test]
fn a_conflict_withdraws_the_spec_of_a_holder_only_if_it_is_known_to_have_lost_the_device() {
    let (mut node, uid) = prepared();
    node.claims.fail_reads(&uid, true);
    assert!(node.refusal_of(GPU).contains("is still held"));
    assert!(node.spec(&uid).is_some());

    node.claims.fail_reads(&uid, false);
    node.claims.allocate(&uid, &[], &json!({}));
    assert!(node.refusal_of(GPU).contains("is still held"));
    assert_eq!(node.spec(&uid), None);
}

#[test]
fn devices_that_the_kubelets_names_cannot_stand_for_are_refused_with_the_cure() {
    let (node, uid) = prepared();
    let spec = node.spec(&uid).unwrap();
    node.claims.allocate(&uid, &[GPU, SECOND_GPU], &json!({}));
    let refusal = create_container(&spec, "new").unwrap_err();
    assert!(refusal.contains("delete all of its pods"), "{refusal}");
    assert_eq!(node.spec(&uid), None);
}

#[test]
fn the_kubelets_name_still_means_the_new_device_after_the_record_is_rebuilt() {
    let (mut node, uid) = prepared();
    node.kubelet_has_prepared(&uid, GPU);
    node.claims.allocate(&uid, &[SECOND_GPU], &json!({}));
    create_container(&node.spec(&uid).unwrap(), "new").unwrap_err();

    fs::write(node.record(&uid), "damaged").unwrap();
    assert_eq!(node.prepare(&uid), Outcome::Done);
    assert_eq!(node_named(&node.spec(&uid).unwrap(), &uid, GPU), "/dev/nvidia1");
}

#[test]
fn a_share_that_is_allocated_anew_takes_its_new_id_and_a_withdrawn_one_shuts_no_other_out() {
    let mut node = SimulatedNode::new(&[h100()], "");
    node.start(None);
    let [uid, beside] = [(); 2].map(|()| node.claim(GPU, json!({})));
    node.claims.share(&uid, "first");
    assert_eq!(node.prepare(&uid), Outcome::Done);
    let first_spec = node.spec(&uid).unwrap();
    let first_name = &first_spec["devices"][0]["name"];

    node.claims.share(&uid, "second");
    assert_eq!(create_container(&first_spec, "new"), Ok(()));
    let record: Value = serde_json::from_slice(&fs::read(node.record(&uid)).unwrap()).unwrap();
    assert_eq!(record["grants"][0]["shareId"], "second");
    assert_eq!(node.spec(&uid).unwrap()["devices"][0]["name"], *first_name);

    node.claims.allocate(&uid, &[], &json!({}));
    create_container(&first_spec, "third").unwrap_err();
    node.claims.share(&beside, "beside");
    assert_eq!(node.prepare(&beside), Outcome::Done);
}
