//! Claims of every shape, bad ones included.

use std::time::{Duration, Instant};

use polydra_proto::dra::v1::{Claim, NodePrepareResourcesRequest};
use polydra_proto::dra::v1beta1;

use crate::harness::*;
use crate::other_driver::{self, OtherDriver};

#[test]
fn a_second_claim_on_a_held_device_waits_for_the_first_even_across_a_restart() {
    let case = Case::new();
    let first = case.run("first", AMD.first);
    AMD.kill_agent();
    case.start_allocated("second", AMD, AMD.first);
    case.await_event("second", &format!("device {} is still held by claim first", AMD.first));
    assert_eq!(AMD.held(), [first.uid]);

    case.kubectl(&["delete", "pod/first"]);
    case.await_running("second");
    assert_eq!(case.usable_gpus("second"), "/dev/dri/renderD128");
}

#[test]
fn the_short_form_of_the_selector_picks_either_vendor() {
    let case = Case::new();
    let expression = concat!(
        r#"cel.bind(a, device.attributes["polydra.dev"], "#,
        r#"a.memoryGiB >= 80 && "bf16" in a.precisions.split(","))"#,
    );
    let fields = json!({
        "deviceClassName": "accelerator.polydra.dev",
        "selectors": [{"cel": {"expression": expression}}],
    });
    for (node, gpu) in [(NVIDIA, "/dev/nvidia2"), (AMD, "/dev/dri/renderD128")] {
        case.claim(node.name, json!({"requests": [request("gpu", fields.clone())]}));
        let mut pod = pod(node.name, &[node.name]);
        pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node.name});
        case.apply(&pod);
        case.await_running(node.name);
        assert_eq!(case.usable_gpus(node.name), gpu);
    }
}

#[test]
fn a_subrequest_gets_its_device_and_its_parents_config() {
    let case = Case::new();
    let mut fallback = device_fields(AMD.second);
    fallback["name"] = "fallback".into();
    let choices = json!([{"name": "best", "deviceClassName": "tpu.polydra.dev"}, fallback]);
    case.claim(
        "claim",
        json!({
            "requests": [{"name": "gpu", "firstAvailable": choices}],
            "config": [env_config(&["gpu"], json!({"FROM": "parent"}))],
        }),
    );
    let mut pod = pod("pod", &["claim"]);
    pod["spec"]["containers"][0]["resources"]["claims"][0]["request"] = "gpu".into();
    case.apply(&pod);
    case.await_running("pod");
    assert_eq!(case.usable_gpus("pod"), "/dev/dri/renderD136");
    assert_eq!(case.sh("pod", "echo $FROM"), "parent");
}

#[test]
fn an_admin_access_daemonset_sees_every_device_and_holds_none() {
    let case = Case::new();
    case.run("before", NVIDIA.first);
    kubectl(&["label", "namespace", &case.namespace, "resource.kubernetes.io/admin-access=true"]);
    case.kubectl(&["apply", "-f", repo().join("examples/admin-access.yaml").to_str().unwrap()]);
    case.kubectl(&["rollout", "status", "daemonset/monitor", "--timeout=3m"]);
    let monitors = items(&["pods", "-n", &case.namespace, "-l=app=monitor"]);
    assert_eq!(monitors.len(), 2);
    for monitor in monitors {
        let gpus = case.usable_gpus(&text(&monitor["metadata"]["name"]));
        assert_eq!(gpus.split(' ').filter(|node| node.starts_with("/dev/")).count(), 8, "{gpus}");
    }
    case.run("after", NVIDIA.second);
}

#[test]
fn a_bad_claim_fails_with_its_cause_and_others_go_on() {
    let case = Case::new();
    let mut unknown = env_config(&[], json!({}));
    unknown["opaque"]["parameters"]["kind"] = "GpuConfig".into();
    let configs = [
        (
            "unknown",
            unknown,
            "the claim's opaque config is invalid: kind: unknown variant `GpuConfig`",
        ),
        ("malformed", env_config(&[], json!(["A"])), "env: invalid type: sequence, expected a map"),
        (
            "grabbing",
            env_config(&[], json!({"NVIDIA_VISIBLE_DEVICES": "all"})),
            "env.NVIDIA_VISIBLE_DEVICES: the driver sets",
        ),
    ];
    for (name, config, cause) in configs {
        case.claim(
            name,
            json!({
                "requests": [request("gpu", json!({"deviceClassName": "amd.polydra.dev"}))],
                "config": [config],
            }),
        );
        case.apply(&pod(name, &[name]));
        case.await_event(name, cause);
    }
    case.start_allocated("gone", AMD, "amd-0000-ff-00-0");
    case.await_event(
        "gone",
        "device amd-0000-ff-00-0 cannot be used: it is no longer on this node",
    );

    let good = case.run("good", "amd-0000-e5-00-0");
    assert_eq!(AMD.held(), [good.uid]);
}

#[test]
fn each_claim_in_a_call_gets_its_own_answer() {
    let case = Case::new();
    let good = case.allocated_claim("good", AMD, AMD.first);
    let bad = [
        (
            Claim { uid: "0123".into(), ..good.clone() },
            format!("has been replaced: its UID is {}, not 0123", good.uid),
        ),
        (
            Claim { uid: "4567".into(), name: "absent".into(), ..good.clone() },
            "no longer exists".into(),
        ),
        (Claim { uid: "../../x".into(), ..good.clone() }, "is not a claim UID".into()),
        (case.claim("pending", only(AMD.second)), "is not allocated".into()),
        (case.allocated_claim("elsewhere", NVIDIA, NVIDIA.first), "not on node node2".into()),
    ];
    let claims: Vec<_> = bad.iter().map(|(claim, _)| claim).chain([&good]).cloned().collect();
    let answers = AMD.prepare(&claims);
    bad.iter().zip(&answers).for_each(|((_, cause), answer)| assert_contains(&answer.error, cause));
    assert_eq!(answers[bad.len()].devices[0].device_name, AMD.first);

    let through_v1beta1 = block_on(async {
        let mut client = v1beta1::dra_plugin_client::DraPluginClient::new(AMD.dra_channel().await);
        client
            .node_prepare_resources(NodePrepareResourcesRequest { claims: vec![good.clone()] })
            .await
            .unwrap()
            .into_inner()
    });
    assert_eq!(
        through_v1beta1.claims[&good.uid],
        answers[bad.len()],
        "a repeated prepare gives the same answer"
    );
    AMD.unprepare(&claims);
}

#[test]
fn a_slow_prepare_holds_up_no_other() {
    let case = Case::new();
    let [slow, quick] = [("slow", NVIDIA.first), ("quick", NVIDIA.second)]
        .map(|(name, device)| [case.allocated_claim(name, NVIDIA, device)]);
    let (tree, information) =
        (case.hardware(NVIDIA), "proc/driver/nvidia/gpus/0000:18:00.0/information");
    let content = std::fs::read(tree.path(information)).unwrap();
    tree.hang(information).unwrap();
    std::thread::scope(|scope| {
        let started = Instant::now();
        let hung = scope.spawn(|| NVIDIA.prepare(&slow).remove(0));
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(NVIDIA.prepare(&quick)[0].error, "");
        NVIDIA.unprepare(&quick);
        assert!(!hung.is_finished());
        assert_contains(&hung.join().unwrap().error, "a kernel driver may be hung");
        assert!(started.elapsed() < Duration::from_secs(45));
    });

    let started = Instant::now();
    assert_contains(&NVIDIA.prepare(&slow)[0].error, "a kernel driver may be hung");
    assert!(started.elapsed() < Duration::from_secs(9), "a retry takes no further thread");
    std::fs::write(tree.path(information), &content).unwrap();
    tree.write(information, content).unwrap();
    wait_for("the device to recover", || NVIDIA.prepare(&slow).remove(0).error, String::is_empty);
    NVIDIA.unprepare(&slow);
}

#[test]
fn a_claim_replaced_under_the_same_name_is_prepared_only_as_its_new_self() {
    let case = Case::new();
    let old = case.run("same", AMD.first);
    AMD.service("stop", "kubelet");
    case.finally(|| AMD.service("start", "kubelet"));
    case.kubectl(&["delete", "pod/same", "--force"]);
    case.kubectl(&["delete", "resourceclaim/same"]);
    let new = case.start_allocated("same", AMD, AMD.first);
    assert_eq!(AMD.held(), [old.uid]);

    AMD.service("start", "kubelet");
    case.await_running("same");
    assert_eq!(AMD.held(), [new.uid]);
}

#[test]
fn another_drivers_failure_on_the_same_claim_only_repeats_our_prepare() {
    // An older kubelet lists a device again at each repeat, and the API server then refuses the
    // pod's status.
    let _gates = (*MINOR < 36).then(|| with_gates("ResourceHealthStatus=false"));
    let other = OtherDriver::start(AMD);
    let case = Case::new();
    let pool = json!({"name": "other", "generation": 1, "resourceSliceCount": 1});
    case.apply_globally(&resource(
        "ResourceSlice",
        "other",
        json!({
            "driver": other_driver::NAME, "nodeName": AMD.name, "pool": pool,
            "devices": [{"name": "nic"}],
        }),
    ));
    let is_theirs = format!("device.driver == '{}'", other_driver::NAME);
    case.apply_globally(&resource(
        "DeviceClass",
        "other",
        json!({"selectors": [{"cel": {"expression": is_theirs}}]}),
    ));
    let claim = case.claim(
        "both",
        json!({
            "requests": [
                request("gpu", device_fields(AMD.first)),
                request("nic", json!({"deviceClassName": "other"})),
            ],
            "config": [{"opaque": {"driver": other_driver::NAME, "parameters": {"not": "ours"}}}],
        }),
    );
    case.apply(&pod("pod", &["both"]));
    case.await_event("pod", "the other driver is broken");

    other.mend();
    case.await_running("pod");
    assert_eq!(case.usable_gpus("pod"), "/dev/dri/renderD128");
    assert_eq!(AMD.held(), [claim.uid]);
}
