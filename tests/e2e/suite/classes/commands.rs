//! What `polydra claim` and `polydra quota` write, and the chart's roles, tried on a real API
//! server and scheduler.

use std::time::{Duration, Instant};

use polydra_sim::neuron;

use crate::harness::*;

/// Creates a class named after the test's namespace.
fn class(case: &Case, models: &[&str]) -> String {
    let implementations =
        models.iter().map(|model| json!({"name": model, "model": model, "stage": "validated"}));
    case.apply_globally(&json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": case.namespace},
        "spec": {
            "capabilities": {"hostPerDevice": {"memory": "2Mi"}},
            "implementations": Vec::from_iter(implementations),
        },
    }));
    kubectl(&["wait", "acceleratorclass", &case.namespace, "--for=condition=Ready"]);
    case.namespace.clone()
}

/// Starts a pod with the template that these flags ask for.
fn start(case: &Case, name: &str, flags: &[&str]) -> Result<(), String> {
    let args = [&["claim", &case.namespace, "--into=-", "--template"], flags].concat();
    let manifests = polydra(&args, &pod(name, &[]).to_string())?;
    case.try_kubectl(&["apply", "-f-"], &manifests).map(drop)
}

fn chips(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|chip| format!("neuron-{}", neuron::serial(chip))).collect()
}

#[test]
fn a_generated_claim_gets_a_legal_set_and_an_impossible_one_fails_fast() {
    let case = Case::new();
    case.simulate(AMD, "trn2x16", 16);
    class(&case, &["h100", "trainium2"]);
    let refusal = |flags| start(&case, "never", flags).unwrap_err();
    assert_contains(&refusal(&["--count=9", "--model=h100"]), "no node has more than 8");
    assert_contains(&refusal(&["--count=3", "--model=trainium2"]), "accepts no set of 3");
    assert_contains(&refusal(&["--precision=fp4"]), "has these capabilities");

    start(&case, "single", &["--model=trainium2"]).unwrap();
    case.await_running("single");
    start(&case, "four", &["--count=4", "--model=trainium2"]).unwrap();
    start(&case, "eight", &["--count=8"]).unwrap();
    ["four", "eight"].iter().for_each(|pod| case.await_running(pod));
    assert_eq!(case.allocated("four"), chips(4..8));
    assert_eq!(case.pod("eight")["spec"]["nodeName"], NVIDIA.name);
    assert_eq!(
        case.pod("eight")["spec"]["containers"][0]["resources"]["requests"]["memory"],
        "16Mi"
    );

    // Eleven chips are free and share an island, but not any four of them are legal.
    start(&case, "island", &["--count=4"]).unwrap();
    case.await_event("island", "cannot allocate all claims");
    case.end("island");
    if *RESOURCE_API != "resource.k8s.io/v1" {
        return;
    }

    // Asked for by number, these would keep the scheduler busy until its ten-second limit.
    let started = Instant::now();
    start(&case, "all", &["--count=16"]).unwrap();
    case.await_event("all", "cannot allocate all claims");
    assert!(started.elapsed() < Duration::from_secs(10), "{:?}", started.elapsed());

    start(&case, "either", &["--count=4", "--wiring=either"]).unwrap();
    case.await_running("either");
    assert_eq!(case.allocated("either"), chips(8..12));
    case.kubectl(&["delete", "pods", "single", "four", "either"]);
    case.await_running("all");
    assert_eq!(case.allocated("all").len(), 16);
}

#[test]
fn a_vendors_limit_becomes_as_many_devices_of_a_class_that_run_the_same_image() {
    let case = Case::new();
    let class = class(&case, &["mi300x", "h100"]);
    let text = "\ta\n\tb\n";
    for (name, args) in
        [("claimed", ["claim", &class, "--into=-"]), ("converted", ["convert", "--class", &class])]
    {
        let mut pod = old_pod(name, GPU, 2);
        pod["metadata"]["annotations"]["note"] = text.into();
        // With a comment the input is YAML, and so is the output.
        let written = polydra(&args, &format!("# A pod.\n{pod}\n")).unwrap();
        case.try_kubectl(&["apply", "-f-"], &written).unwrap();
        case.await_running(name);
        assert_eq!(case.pod(name)["metadata"]["annotations"]["note"], text);
        let gpus = case.usable_gpus(name);
        assert_eq!(
            gpus.split(' ').filter(|gpu| gpu.starts_with("/dev/nvidia")).count(),
            2,
            "{gpus}"
        );
    }
}

#[test]
fn no_variant_of_a_class_escapes_its_quota() {
    let case = Case::new();
    let class = class(&case, &["h100", "mi300x"]);
    let flags = ["quota", &class, "--devices=3", "--share=impl.mi300x=1", "--exclusive"];
    case.try_kubectl(&["apply", "-f-"], &polydra(&flags, "").unwrap()).unwrap();
    let used = || case.get(&format!("resourcequota/{class}"))["status"]["used"].clone();
    wait_for("the quota to be counted", used, Value::is_object);
    let claim = |name: &str, class: &str, count: u32| {
        let devices = json!({
            "requests": [request("gpu", json!({"deviceClassName": class, "count": count}))],
        });
        let claim = resource("ResourceClaim", name, json!({"devices": devices}));
        case.try_kubectl(&["create", "-f-"], &claim.to_string())
    };
    claim("whole", &class, 2).unwrap();
    let share = || claim("share", &format!("{class}.impl.mi300x"), 1);
    wait_for("the policy to admit the implementation", share, Result::is_ok).unwrap();

    let generated = items(&["deviceclasses", &format!("-l=polydra.dev/class={class}")]);
    assert!(generated.len() > 4, "{generated:?}");
    let generated = generated.iter().map(|class| text(&class["metadata"]["name"]));
    for name in generated.chain(["gpu.polydra.dev".into()]) {
        assert_contains(&claim("more", &name, 1).unwrap_err(), "exceeded quota");
    }
}

#[test]
fn a_tenant_can_claim_but_cannot_write_classes_or_slices() {
    let case = Case::new();
    let class = class(&case, &["h100"]);
    let (tenant, admin) = (format!("{class}-tenant"), format!("{class}-admin"));
    case.kubectl(&[
        "create",
        "rolebinding",
        "own",
        "--clusterrole=polydra-tenant",
        "--user",
        &tenant,
    ]);
    for (user, role) in [(&tenant, "polydra-viewer"), (&admin, "polydra-admin")] {
        let group = "rbac.authorization.k8s.io";
        case.apply_globally(&json!({
            "apiVersion": format!("{group}/v1"), "kind": "ClusterRoleBinding",
            "metadata": {"name": user},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
        }));
    }
    let run = |user: &str, args: &[&str], input: &str| {
        case.try_kubectl(&[&["--as", user], args].concat(), input)
    };
    let template = polydra(&["claim", &class, "--count=2"], "").unwrap();
    wait_for("the bindings", || run(&tenant, &["apply", "-f-"], &template), Result::is_ok).unwrap();

    let slice = format!("resourceslice/{}", text(&NVIDIA.slices()[0]["metadata"]["name"]));
    for object in [format!("acceleratorclass/{class}"), format!("deviceclass/{class}"), slice] {
        run(&tenant, &["get", &object], "").unwrap();
        let delete = ["delete", &object, "--dry-run=server"];
        for write in [&["label", &object, "a=b", "--dry-run=server"][..], &delete] {
            assert_contains(&run(&tenant, write, "").unwrap_err(), "Forbidden");
        }
        run(&admin, &delete, "").unwrap();
    }
    let may = |user, what: &[&str]| run(user, &[&["auth", "can-i"], what].concat(), "").is_ok();
    for kind in ["acceleratorclasses", "deviceclasses", "acceptanceruns", "resourcequotas"] {
        assert_eq!(
            (may(&tenant, &["create", kind]), may(&admin, &["create", kind])),
            (false, true),
            "{kind}"
        );
    }
    assert!(!may(&tenant, &["create", "resourceslices"]));
    assert!(!may(&tenant, &["patch", "resourceclaims", "--subresource=status"]));
}

/// Kueue is not installed, so this leaves out the objects that are its own.
#[test]
fn the_kueue_example_admits_its_job_and_no_longer_one() {
    let case = Case::new();
    kubectl(&["label", "namespace", &case.namespace, "queue=training"]);
    let example = std::fs::read_to_string(repo().join("examples/kueue.yaml")).unwrap();
    let of_kind = |kind: &str| {
        let all = example
            .split("\n---\n")
            .filter(|document| document.contains(&format!("\nkind: {kind}")));
        Vec::from_iter(all).join("\n---\n")
    };
    let policy = of_kind("ValidatingAdmissionPolicy");
    try_kubectl(&["create", "-f-"], &policy).unwrap();
    case.finally(move || drop(try_kubectl(&["delete", "-f-"], &policy)));

    let args = ["claim", "high-memory-training", "--count=8", "--into=-", "-n", &case.namespace];
    let job = polydra(&args, &of_kind("Job")).unwrap();
    let submit = |job: &str| case.try_kubectl(&["create", "--dry-run=server", "-f-"], job);
    let refusal = wait_for("the policy", || submit(&job.replace("28800", "86401")), Result::is_err);
    assert_contains(&refusal.unwrap_err(), "at most 86400");
    submit(&job).unwrap();
}
