//! `polydra verify` as the Job of its manual page.

use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};

use crate::harness::*;

const JOBS: &str = "-l=app.kubernetes.io/name=polydra-verify";

fn start_jobs(case: &Case) {
    case.finally(|| {
        kubectl(&["-n=polydra", "delete", "jobs", JOBS, "--cascade=foreground"]);
        kubectl(&["-n=polydra", "delete", "--ignore-not-found", "resourceclaimtemplate/verify"]);
    });
    // The simulated host is a directory of the node, and has no metadata server.
    let example = std::fs::read_to_string(repo().join("examples/verify.yaml")).unwrap();
    let simulated = "value: /host/var/lib/polydra-sim}\n            - {name: \
                     POLYDRA_TPU_METADATA_ADDRESS, value: none}";
    assert!(example.contains("value: /host}"));
    let job =
        example.replace("value: /host}", simulated).replace("/var/lib/kubelet", &kubelet_dir());
    let file = tempfile::NamedTempFile::new_in(state_dir()).unwrap();
    std::fs::write(&file, job).unwrap();
    try_step_of("verify.md", "fleet", &[&format!("JOB={}", file.path().display())]).unwrap();
}

/// The log of the node's Job, which must succeed with so many passes of this check.
#[track_caller]
fn await_passes(node: Node, check: &str, count: usize) -> String {
    let on_node = format!("--field-selector=spec.nodeName={}", node.name);
    let has_ended =
        |pod: &Value| ["Succeeded", "Failed"].contains(&&*text(&pod["status"]["phase"]));
    let look = || items(&["pods", "-n=polydra", JOBS, &on_node]);
    let pod = wait_for("the Job's pod to end", look, |pods| pods.iter().any(has_ended)).remove(0);
    let log = kubectl(&["-n=polydra", "logs", &text(&pod["metadata"]["name"])]);
    assert_eq!(pod["status"]["phase"], "Succeeded", "{log}");
    let is_pass = |line: &&str| line.split_whitespace().skip(1).take(2).eq([check, "passed"]);
    assert_eq!(log.lines().filter(is_pass).count(), count, "{log}");
    log
}

#[test]
fn the_job_verifies_what_its_claim_holds_and_leaves_a_tenants_device_alone() {
    let case = Case::new();
    case.run("tenant", NVIDIA.first);
    start_jobs(&case);
    await_passes(AMD, "isolation", 8);
    let log = await_passes(NVIDIA, "kernel", 1);
    let held = format!("{}/tenant holds it", case.namespace);
    assert!(
        log.lines().any(|line| line.starts_with(NVIDIA.first) && line.ends_with(&held)),
        "{log}"
    );
}

#[test]
fn the_job_verifies_the_mig_instances_that_the_agent_made() {
    let case = Case::new();
    let tree = case.empty(NVIDIA);
    nvidia::install(&tree, &[Gpu::h100(0x18, 0)], Layout::Host, VERSION).unwrap();
    case.configure("partitions: [{devices: {vendor: nvidia}, layout: [3g.40gb, 1g.10gb]}]");
    NVIDIA.await_published(2);
    start_jobs(&case);
    let log = await_passes(NVIDIA, "kernel", 2);
    assert!(log.contains("CUDA sees one device, MIG-00000018-"), "{log}");
    await_passes(AMD, "isolation", 8);
}
