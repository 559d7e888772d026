//! Which hardware a job gets, on tainted H100 and MI300X nodes.

use super::fabrics::Fabrics;
use super::workload::*;
use crate::classes::class::{Class, rollout};
use crate::classes::records::await_records;
use crate::harness::*;

#[test]
fn a_job_runs_wholly_on_the_first_hardware_with_room_and_an_image_or_waits_and_holds_nothing() {
    let case = Case::new();
    both_vendors(&case, "whole");
    three_jobs_compete(&case, |job| job.to_string());
}

#[test]
fn claim_into_gives_the_same_results_on_a_cluster_without_the_gates() {
    let _gates = without_the_gates();
    let case = Case::new();
    Class::create(&case, "whole", both_vendors_spec()).await_ready("Generated");
    three_jobs_compete(&case, |job| claim_into("whole", job));
}

/// `manifest` gives the text to apply for a Job that has the one line for the class `whole`.
fn three_jobs_compete(case: &Case, manifest: impl Fn(&Value) -> String) {
    let fabrics = Fabrics::of_four_each(case);
    let fabrics_of =
        |pods: &[String]| fabrics.count(pods.iter().flat_map(|pod| case.allocated(pod)));
    let rocm = load_image("placed-rocm", &["FOR=rocm"], |_| ());
    let (cuda, both) = (format!("cuda={SHELL}"), format!("cuda={SHELL},rocm={rocm}"));
    let start = |name, pods, count, images: &str| {
        let job = job(name, pods, with_images(template("whole", count), images));
        case.try_kubectl(&["create", "-f-"], &manifest(&job)).unwrap();
    };

    start("first", 2, 2, &both);
    let first = await_running_on(case, "first", &[NVIDIA, NVIDIA]);
    assert_eq!(case.sh(&first[0], "echo $TUNED_FOR $FOR"), "h100");
    assert_eq!(case.usable_gpus(&first[0]).split_whitespace().count(), 2);
    assert_eq!(fabrics_of(&first), 1);
    let reason = text(&await_records(case, 2)[0]["placement"]);
    assert_contains(&reason, "Job first gets h100 in the fabric ");
    assert_contains(&reason, ", the first hardware of the class whole that can take its 2 pods");
    let explained = polydra(&["explain", "-n", &case.namespace, &first[0]], "").unwrap();
    assert_contains(&explained, &reason);

    // The two H100s that this job leaves would take one of the next job's two pods.
    start("other", 1, 2, &both);
    await_running_on(case, "other", &[NVIDIA]);
    start("second", 2, 2, &both);
    for pod in await_running_on(case, "second", &[AMD, AMD]) {
        assert_eq!(case.sh(&pod, "echo $TUNED_FOR $FOR"), "mi300x rocm");
        case.await_event(&pod, "h100 has too few free devices");
    }

    case.kubectl(&["delete", "job/second", "--cascade=foreground"]);
    start("third", 2, 2, &cuda);
    let cause = "mi300x has no image, since annotation image.polydra.dev/main lists no image";
    let third = await_held_back(case, "third", 2, cause);
    let explained = polydra(&["explain", "-n", &case.namespace, &third[0]], "");
    assert_contains(&explained.unwrap_or_else(|output| output), cause);

    // What an autoscaler goes by: the condition, the claim, and the node's taint being tolerated.
    for pod in &third {
        await_eq(|| case.pod(pod)["status"]["conditions"][0]["reason"].clone(), "Unschedulable");
        await_contains(|| case.pod(pod)["spec"]["tolerations"].to_string(), "nvidia.com/gpu");
    }
    await_held_back(case, "third", 2, cause);
    case.kubectl(&["delete", "job/first", "--cascade=foreground"]);
    assert_eq!(fabrics_of(&await_running_on(case, "third", &[NVIDIA, NVIDIA])), 1);
    await_eq(|| items(&["-n", &case.namespace, "resourceclaims"]).len(), 3);
    let false_warnings = "--field-selector=reason=FailedResourceClaimCreation";
    assert_eq!(items(&["-n", &case.namespace, "events", false_warnings]), [] as [Value; 0]);
}

#[test]
fn a_replacement_follows_its_peers_after_a_controller_restart_though_better_hardware_is_free() {
    let case = Case::new();
    both_vendors(&case, "follows");
    case.apply(&bare_pod("busy", template("follows", 8)));
    await_running_on(&case, "busy", &[NVIDIA]);
    case.apply(&job("train", 2, template("follows", 4)));
    let pods = await_running_on(&case, "train", &[AMD, AMD]);
    case.end("busy");
    restart_controller();
    case.end(&pods[0]);
    assert!(!await_running_on(&case, "train", &[AMD, AMD]).contains(&pods[0]));
}

#[test]
fn a_deployments_replicas_are_independent_and_only_get_hardware_that_they_have_an_image_for() {
    let case = Case::new();
    both_vendors(&case, "replicas");
    let deployment = |name: &str, replicas: u32, mut template: Value| {
        template["metadata"]["labels"]["app"] = name.into();
        let selector = json!({"matchLabels": {"app": name}});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"replicas": replicas, "selector": selector, "template": template},
        })
    };
    let cuda = with_images(template("replicas", 2), &format!("cuda={SHELL}"));
    case.apply(&deployment("cuda", 2, cuda));
    await_running_on(&case, "cuda", &[NVIDIA, NVIDIA]);
    case.apply(&deployment("any", 2, template("replicas", 4)));
    await_running_on(&case, "any", &[NVIDIA, AMD]);
}

#[test]
fn a_pilot_namespace_and_no_other_reaches_a_canary_with_its_tolerations() {
    let case = Case::new();
    let mut spec = rollout("canary", &case.namespace);
    spec["implementations"][1]["tolerations"] = json!([{"key": "pilot", "operator": "Exists"}]);
    ready_class(&case, "piloted", spec);
    case.finally(|| drop(kubectl(&["taint", "node", AMD.name, "pilot-"])));
    kubectl(&["taint", "node", AMD.name, "pilot=yes:NoSchedule"]);
    let mut plain = template("piloted", 1);
    plain["spec"]["containers"][0]["resources"] = json!({"limits": {"nvidia.com/gpu": 2}});
    let args = ["claim", "piloted", "--count=2", "--implementation=mi300x", "--into=-"];
    let written = polydra(&args, &job("pilot", 2, plain).to_string()).unwrap();
    assert!(!written.contains("class.polydra.dev/"), "{written}");
    case.try_kubectl(&["create", "-f-"], &written).unwrap();
    await_running_on(&case, "pilot", &[AMD, AMD]);

    let other = Case::new();
    other.try_kubectl(&["create", "-f-"], &written).unwrap();
    await_held_back(
        &other,
        "pilot",
        2,
        "mi300x is a canary in piloted, and not for this namespace",
    );
    case.kubectl(&["delete", "job/pilot", "--cascade=foreground"]);
}
