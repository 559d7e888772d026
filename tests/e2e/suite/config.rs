//! A node config that changes under running agents.

use polydra_sim::nvidia;

use crate::harness::*;

#[test]
fn a_new_chart_value_restarts_no_agent_and_excludes_a_held_device_only_on_release() {
    let case = Case::new();
    case.finally(|| helm_upgrade(&[]));
    let (held, agent) = ([case.run("held", AMD.first)], AMD.await_agent());
    let document = json!({
        "nodeSelector": {"half": "true"}, "exclude": [{"resource.kubernetes.io/numaNode": 0}],
    });
    helm_upgrade(&["--set-json", &format!("nodeConfig=[{document}]")]);
    set_config_file(&text(&get(&["-n=polydra", "configmap/polydra-node"])["data"]["config.yaml"]));
    case.finally(|| AMD.label("half-"));
    AMD.label("half=true");
    assert_eq!(AMD.await_published(5)[..2], [AMD.first, "amd-0000-85-00-0"]);
    assert_eq!(NVIDIA.published().len(), 8);
    assert_eq!(AMD.prepare(&held)[0].error, "");
    case.start_allocated("late", AMD, AMD.second);
    case.await_event("late", "is excluded by the node's config");

    case.end("held");
    AMD.await_published(4);
    AMD.await_labels(json!({"count.amd": "4"}));
    let status = wait_for(
        "its status",
        || AMD.device_status(AMD.first),
        |status| status["servedBy"] == "None",
    );
    assert_eq!(
        [&status["excluded"], &status["health"]["state"]],
        [&json!(true), &json!("Healthy")]
    );
    assert_eq!(
        AMD.await_agent()["status"]["containerStatuses"],
        agent["status"]["containerStatuses"]
    );
}

#[test]
fn an_invalid_edit_is_reported_and_the_last_good_config_outlasts_a_restart() {
    let case = Case::new();
    case.configure("exclude: [{id: e3aa140f9a5f9e05}]");
    AMD.await_published(7);
    case.configure("exclued: []");
    let complains = |status: &Value| {
        status["problems"].to_string().contains("the last good config stays in force")
    };
    assert_contains(
        &wait_for("the problem", || AMD.status(), complains).to_string(),
        "unknown field `exclued`",
    );
    wait_for("the event", || AMD.events(), |events| events.contains("Warning InvalidNodeConfig"));
    let slices = AMD.slices();
    AMD.kill_agent();
    assert_eq!((AMD.slices(), AMD.published().len()), (slices, 7));

    case.configure("");
    AMD.await_published(8);
    wait_for("the problem to go", || AMD.status(), |status| !complains(status));
}

#[test]
fn a_family_that_is_turned_off_serves_its_holders_and_then_lets_go() {
    let case = Case::new();
    case.run("pod", NVIDIA.first);
    case.configure("families: {nvidia: false}");
    assert_eq!(NVIDIA.await_published(1), [NVIDIA.first]);
    case.restart_container("pod");
    case.end("pod");
    NVIDIA.await_published(0);
    NVIDIA.await_labels(json!({}));
    wait_until("NVML to be closed", || NVIDIA.nvml_processes() == "0");
    case.configure("");
    NVIDIA.await_published(8);
}

#[test]
fn an_override_makes_a_harmless_code_fatal_and_ignoring_it_ends_the_fault() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    case.configure(
        "health: [{devices: {model: h100}, fatal: [xid-13]}]\nexclude: \
         [{resource.kubernetes.io/numaNode: 1}]",
    );
    NVIDIA.await_published(4);
    nvidia::raise_xid(&tree, 0x18, 13, None).unwrap();
    assert_eq!(NVIDIA.await_published(3)[0], NVIDIA.second);
    case.configure("health: [{ignore: [xid-13]}]");
    NVIDIA.await_published(8);
}

#[test]
fn a_new_node_with_an_invalid_config_says_so_and_offers_nothing_until_it_is_mended() {
    let case = Case::new();
    let valid = text(&get(&["-n=polydra", "configmap/polydra-node"])["data"]["config.yaml"]);
    let set_config = |text: &str| {
        let patch = json!({"data": {"config.yaml": text}}).to_string();
        kubectl(&["-n=polydra", "patch", "configmap/polydra-node", "-p", &patch]);
    };
    case.configure("exclued: [{model: mi300x}]");
    AMD.stop_agent();
    std::fs::remove_file(AMD.plugin_path("last-good-config.yaml")).unwrap();
    AMD.label("no-agent-");
    // The kubelet refreshes a pod's files when the pod changes.
    let mend = move || {
        set_config(&valid);
        wait_until("the agent to be ready", || {
            let touch = format!("touched={:?}", std::time::SystemTime::now());
            let agents = "-l=app.kubernetes.io/component=node";
            kubectl(&["-n=polydra", "annotate", "--overwrite", "pods", agents, &touch]);
            AMD.agents().iter().any(is_ready)
        });
    };
    case.finally(mend.clone());

    let problems = || AMD.status()["problems"].to_string();
    let reported = wait_for("the problem", problems, |all| all.contains("no device is offered"));
    assert_contains(&reported, "unknown field `exclued`");
    AMD.await_published(0);
    assert!(AMD.ask_agent("readyz").is_err());
    assert!(!AMD.plugin_path("last-good-config.yaml").exists());

    mend();
    AMD.await_published(8);
    assert_eq!(AMD.await_agent()["status"]["containerStatuses"][0]["restartCount"], 0);
}
