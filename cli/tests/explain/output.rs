//! What is printed, and for which names.

use super::*;

fn crowded() -> World {
    let mut world = fleet();
    let fields = json!({
        "count": 2,
        "selectors": selectors("'bf16' in a.precisions.split(',') && a.memoryGiB >= 80"),
    });
    let constraints = json!([{"matchAttribute": "polydra.dev/pair"}]);
    world.claim(json!({"requests": [exactly("gpu", fields)], "constraints": constraints}));
    world.hold("train", "big", "d1", json!({})).hold("serve", "big", "d2", json!({}));
    world
}

#[test]
fn a_pod_that_waits() {
    crowded().assert_snapshot(&["job"], "waiting");
    crowded().assert_snapshot(&["pod/job", "-o=yaml"], "waiting-yaml");
}

#[test]
fn a_tenant() {
    let mut world = crowded();
    world.forbidden = vec!["resourceclaims", "nodes", "resourceslices", "deviceclasses"];
    world.assert_snapshot(&["claim/gpus"], "tenant");
}

#[test]
fn a_running_pod_has_its_record_even_after_the_event_has_expired() {
    let mut world = fleet();
    let result = json!({"request": "gpu", "driver": "polydra.dev", "pool": "big", "device": "d0"});
    let mut entry = result.clone();
    entry["data"] = json!({
        "product": "Model 80", "driverVersion": "550.54", "osImage": "Debian",
        "kernelVersion": "6.12", "containerRuntimeVersion": "containerd://2.1",
        "attributes": {"id": "serial-0", "memoryGiB": 80},
    });
    world.edit("resourceclaims", "gpus")["status"] =
        json!({"allocation": {"devices": {"results": [result]}}, "devices": [entry]});
    world.job()["spec"]["nodeName"] = "big".into();
    let state = json!({"running": {"startedAt": "2026-01-02T03:04:05Z"}});
    world.job()["status"] = json!({
        "phase": "Running",
        "containerStatuses": [{"name": "main", "imageID": "train@sha256:12", "state": state}],
    });
    world.assert_snapshot(&["job"], "running");

    let record = json!({"container": "main", "devices": [{"implementation": "new"}]}).to_string();
    world.event("AllocationRecord", "").edit("events", "event")["metadata"]["annotations"] =
        json!({"polydra.dev/record": record});
    assert_eq!(world.expect("Running", "")["records"][0]["devices"][0]["implementation"], "new");
}

#[test]
fn a_bare_name_is_a_pod_or_else_a_claim() {
    let mut world = fleet();
    assert!(world.try_run(&["gpus"]).unwrap().starts_with("ResourceClaim ml/gpus (pod job): Fits"));
    world.job()["spec"]["resourceClaims"] = json!([]);
    assert!(world.try_run(&["gpus"]).unwrap().starts_with("ResourceClaim ml/gpus: Unused"));
    for (args, error) in [
        (&["pod/gpus"][..], "namespace ml has no Pod gpus"),
        (&["job", "-n=other"], "namespace other has no Pod or ResourceClaim job"),
        (&["job/job"], "neither pod nor claim"),
        (&["pod/a/b"], "is not a name"),
        (&["claim/"], "is not a name"),
    ] {
        assert!(world.try_run(args).unwrap_err().contains(error), "{args:?}");
    }
}

#[test]
fn text_from_the_cluster_cannot_drive_the_terminal() {
    let mut world = fleet();
    world.scheduler_says("\x1b[2J").ask(json!({"selectors": selectors("a.model == '\x1b[2J'")}));
    let text = world.try_run(&["job"]).unwrap();
    assert!(text.contains(r"\u{1b}[2J") && !text.contains('\x1b'), "{text}");
}
