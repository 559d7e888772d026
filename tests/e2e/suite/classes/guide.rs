//! docs/new-hardware.md, by its own commands, with H100, MI300X and TPU devices in the cluster.

use std::os::unix::fs::PermissionsExt;

use polydra_sim::tpu;

use crate::harness::*;

const BENCHMARK: &str = "examples/new-hardware/benchmark.yaml";

/// Loads an image for each runtime, whose benchmark fails without that runtime's device nodes. The
/// image `degraded` has a tenth of the H100's throughput and four times its loss.
fn load_images() {
    for (name, runtime, node, speed, loss) in [
        ("cuda", "cuda", "/dev/nvidiactl", 1000, 2),
        ("rocm", "rocm", "/dev/kfd", 1250, 2),
        ("degraded", "rocm", "/dev/kfd", 100, 8),
    ] {
        load_image(&format!("trainer-{name}"), &[&format!("BUILT_FOR={runtime}")], |root| {
            let figures = format!("tokens_per_second={speed}\\nfinal_loss={loss}");
            let report =
                format!("printf '{figures}\\nsetting.flags=%s\\n' \"$*\" >/dev/termination-log");
            for (name, script) in
                [("benchmark", format!("[[ -c {node} ]] && {report}")), ("train", IDLE.into())]
            {
                let path = root.join("usr/bin").join(name);
                std::fs::write(&path, format!("#!/usr/bin/bash\n{script}\n")).unwrap();
                std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
            }
        });
    }
}

/// The cells of a row of the report, with single spaces between them.
#[track_caller]
fn row(report: &str, name: &str) -> String {
    let line = report.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix("  "));
    Vec::from_iter(line.unwrap_or_else(|| panic!("no {name} in\n{report}")).split_whitespace())
        .join(" ")
}

/// The class's second implementation, as `polydra classes` gives it.
fn mi300x() -> Value {
    let answer = polydra(&["classes", "training", "-o=json"], "").unwrap();
    answer.parse::<Value>().unwrap()["classes"][0]["implementations"][1].take()
}

fn records(case: &Case) -> Vec<Value> {
    let events =
        items(&["events", "-n", &case.namespace, "--field-selector=reason=AllocationRecord"]);
    let record = |event: &Value| text(&event["metadata"]["annotations"]["polydra.dev/record"]);
    events.iter().map(|event| record(event).parse().unwrap()).collect()
}

/// Waits until the Job's five pods run on just these models and the rest wait for placement.
/// Checks each one's image and record against what its container sees, and returns them.
#[track_caller]
fn await_placed(team: &Case, models: &[&str]) -> Vec<Value> {
    let pods = || items(&["pods", "-n", &team.namespace]);
    let is_waiting = |pod: &&Value| pod["spec"]["schedulingGates"].is_array();
    let mut pods = wait_for("the pods to settle", pods, |pods| {
        let (ready, waiting) =
            (pods.iter().filter(|pod| is_ready(pod)), pods.iter().filter(is_waiting));
        (ready.count(), waiting.count()) == (models.len(), 5 - models.len())
    });
    pods.retain(is_ready);
    pods.sort_by_key(|pod| (text(&pod["spec"]["nodeName"]), text(&pod["metadata"]["name"])));
    for (pod, model) in pods.iter().zip(models) {
        let (node, runtime) = if *model == "h100" { (NVIDIA, "cuda") } else { (AMD, "rocm") };
        let name = text(&pod["metadata"]["name"]);
        let find =
            || records(team).into_iter().find(|record| record["podUid"] == pod["metadata"]["uid"]);
        let record = wait_for("its record", find, Option::is_some).unwrap();
        assert_eq!(
            (&pod["spec"]["nodeName"], &record["node"]),
            (&json!(node.name), &json!(node.name))
        );
        assert_eq!(record["image"], format!("trainer-{runtime}:local"));
        let digest = text(&record["imageDigest"]);
        assert!(digest.starts_with("sha256:"), "{record}");
        assert!(text(&pod["status"]["containerStatuses"][0]["imageID"]).ends_with(&digest));

        let seen = team.sh(
            &name,
            "echo $BUILT_FOR; for name in ${!POLYDRA_DEVICE_*}; do echo $name=${!name}; done",
        );
        assert_eq!(seen.lines().next(), Some(runtime));
        let devices = record["devices"].as_array().unwrap();
        assert_eq!(devices.len(), 4);
        for device in devices {
            assert_eq!(
                [&device["class"], &device["implementation"], &device["model"]],
                ["training", model, model]
            );
            assert_contains(
                &seen,
                &format!("{}={}", variable(&text(&device["device"])), text(&device["id"])),
            );
        }
    }
    pods
}

fn containers(pods: &[Value]) -> Vec<&Value> {
    pods.iter().map(|pod| &pod["status"]["containerStatuses"][0]["containerID"]).collect()
}

#[test]
fn one_unchanged_job_follows_its_class_through_canary_promotion_and_rollback() {
    let (pilot, team) = (Case::new(), Case::new());
    // These chips have the class's capabilities, and four are a legal set. Nobody validated them.
    let tree = team.hardware(AMD);
    tpu::describe_slice(&tree, "tpu7x-8", "2x2x1", "2,2,1").unwrap();
    tpu::install(&tree, tpu::V7X, 4).unwrap();
    team.finally(|| {
        drop(try_kubectl(&["delete", "acceleratorclass/training"], ""));
        drop(try_kubectl(&["delete", "acceptanceruns", "-l=polydra.dev/class=training"], ""));
    });
    load_images();
    AMD.await_published(12);
    let variables = [format!("PILOT={}", pilot.namespace), format!("TEAM={}", team.namespace)];
    let step = |name| {
        let output =
            try_step_of("new-hardware.md", name, &variables.each_ref().map(String::as_str));
        output.unwrap_or_else(|error| panic!("{name}: {error}"))
    };
    let benchmark = std::fs::read_to_string(repo().join(BENCHMARK)).unwrap();
    let accept = |job: &str, case: &Case, flags: &[&str]| {
        let args =
            ["accept", "training", "--job=-", "--count=4", "-i=mi300x", "-n", &case.namespace];
        polydra(&[&args, flags].concat(), job).unwrap_err()
    };

    step("class");
    assert_eq!(row(&step("baseline"), "tokens_per_second"), "1000");
    step("workload");
    let first = await_placed(&team, &["h100"; 2]);

    assert_contains(&step("canary"), "mi300x");
    assert_contains(&accept(&benchmark, &team, &[]), "is not among its namespaces");
    let promote = || polydra(&["promote", "training", "mi300x"], "");
    assert_contains(&promote().unwrap_err(), "no run is stored on amd mi300x");
    let larger = benchmark.replace("--batch=64", "--batch=128");
    assert_contains(
        &accept(&larger, &pilot, &[]),
        r#"command[1]: "--batch=64", then "--batch=128""#,
    );
    let unlisted = benchmark.replace(",rocm=trainer-rocm:local", "");
    assert_contains(&accept(&unlisted, &pilot, &["--no-baseline"]), "lists no image for mi300x");
    let wrong = benchmark.replace("trainer-rocm", "trainer-cuda");
    assert_contains(&accept(&wrong, &pilot, &["--no-baseline"]), "main exited with 1");
    pilot.kubectl(&["delete", "jobs", "--all"]);

    let degraded = benchmark.replace(",rocm=", ",mi300x=trainer-degraded:local,rocm=");
    let degraded = accept(&degraded, &pilot, &[]);
    for refusal in [degraded, promote().unwrap_err()] {
        assert_contains(&refusal, "final_loss is 8, above 105% of the baseline's 2");
        assert_contains(&refusal, "tokens_per_second is 100, below 90% of the baseline's 1000");
    }
    let runs = items(&["acceptanceruns", "-l=polydra.dev/class=training"]);
    let slow = runs.iter().find(|run| run["spec"]["figures"]["final_loss"] == 8.0).unwrap();
    assert_eq!(slow["spec"]["result"], "Failed");
    assert_eq!(slow["spec"]["figuresRefused"], true);
    assert_eq!(mi300x()["stage"], "canary");

    let report = step("accept");
    println!("{report}");
    assert_eq!(row(&report, "result"), "Passed Passed");
    assert_eq!(row(&report, "tokens_per_second"), "1000 1250 (+25.0%)");
    assert_eq!(row(&report, "model"), "h100 mi300x");
    assert_eq!(row(&report, "image"), "trainer-cuda:local trainer-rocm:local");
    assert_eq!(row(&report, "image digest").matches("sha256:").count(), 2);
    let firmware = |node: Node| text(&node.device_status(node.first)["firmwareVersion"]);
    assert_eq!(row(&report, "firmware"), format!("{} {}", firmware(NVIDIA), firmware(AMD)));
    let kernel = text(&get(&["node", AMD.name])["status"]["nodeInfo"]["kernelVersion"]);
    assert!(row(&report, "kernel").ends_with(&kernel), "{report}");
    assert_eq!(pilot.kubectl(&["get", "jobs,resourceclaimtemplates", "-o=name"]), "");
    assert_contains(&step("results"), &report);
    let edit =
        ["patch", "acceptancerun", "--type=merge", r#"-p={"spec": {"figures": {"speed": 1}}}"#];
    let run = row(&report, "run");
    let edited = try_kubectl(&[&edit[..], &[run.split(' ').next().unwrap()]].concat(), "");
    assert_contains(&edited.unwrap_err(), "a result cannot be changed");
    assert_eq!(containers(&await_placed(&team, &["h100"; 2])), containers(&first));

    step("promote");
    let (baseline, canary) = run.split_once(' ').unwrap();
    let change = mi300x()["lastChange"].take();
    assert_eq!([&change["runs"], &change["baselines"]], [&json!([canary]), &json!([baseline])]);
    let me = kubectl(&["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"]);
    assert_eq!(change["by"], me);
    let both = ["h100", "h100", "mi300x", "mi300x"];
    let promoted = await_placed(&team, &both);
    assert_eq!(containers(&promoted[..2]), containers(&first));
    assert_contains(&step("records"), "mi300x");

    step("rollback");
    assert_eq!(mi300x()["stage"], "retired");
    assert_eq!(containers(&await_placed(&team, &both)), containers(&promoted));
    team.kubectl(&["delete", "job/train", "--cascade=foreground"]);
    wait_for(
        "its claims to go",
        || team.kubectl(&["get", "resourceclaims", "-o=name"]),
        String::is_empty,
    );
    step("workload");
    await_placed(&team, &["h100"; 2]);
}
