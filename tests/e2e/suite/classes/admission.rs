//! What the chart's admission policies make of a class in a container's limits. Every pod here is a
//! dry run, so the controller has no part in the results.

use super::class::Class;
use crate::harness::*;

const GATE: &str = "polydra.dev/placement";
const PLACED: &str = "polydra.dev/placed";

/// Creates a class with these capabilities, and waits until pods can ask for it.
fn create_class(case: &Case, name: &str, capabilities: Value) {
    Class::create(case, name, json!({"anyImplementation": true, "capabilities": capabilities}));
    case.await_class_resource(name);
}

fn case_with_class(name: &str) -> Case {
    let case = Case::new();
    create_class(&case, name, json!({}));
    case
}

/// A container whose limits have this many of a class.
fn asking(name: &str, class: &str, count: impl Into<Value>) -> Value {
    let limits = json!({format!("class.polydra.dev/{class}"): count.into()});
    json!({"name": name, "image": "polydra-shell:local", "resources": {"limits": limits}})
}

fn pod_with(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec})
}

fn pod_of(container: Value) -> Value {
    pod_with(json!({"containers": [container]}))
}

/// The request for the claim that the pod calls `claim`.
#[track_caller]
fn request_of(pod: &Value, claim: &Value) -> Value {
    let annotation =
        &pod["metadata"]["annotations"][format!("request.polydra.dev/{}", text(claim))];
    serde_json::from_str(&text(annotation)).unwrap()
}

/// The count of each of the pod's claims, and then that of the claim of each container and init
/// container.
fn counts(pod: &Value) -> (Vec<u64>, Vec<u64>) {
    let all = |field: &str| pod["spec"][field].as_array().cloned().unwrap_or_default();
    let count = |claim: &Value| request_of(pod, &claim["name"])["count"].as_u64().unwrap();
    let containers = [all("containers"), all("initContainers")].concat();
    let claims = containers.iter().filter_map(|container| container.pointer("/resources/claims/0"));
    (all("resourceClaims").iter().map(count).collect(), claims.map(count).collect())
}

#[test]
fn a_limit_becomes_a_gate_a_claim_and_a_request() {
    let case = case_with_class("plain");
    for (resource, count) in [("plain", 1), ("plain.gpu", 8), ("plain", 32)] {
        let pod = case.dry_run(&pod_of(asking("main", resource, count))).unwrap();
        let (spec, name) = (&pod["spec"], json!("accelerator-0"));
        assert_eq!(spec["schedulingGates"], json!([{"name": GATE}]));
        assert_eq!(
            spec["resourceClaims"],
            json!([{"name": name, "resourceClaimTemplateName": "made-by-polydra-at-placement"}])
        );
        assert_eq!(spec["containers"][0]["resources"], json!({"claims": [{"name": name}]}));
        assert_eq!(request_of(&pod, &name), json!({"acceleratorClass": "plain", "count": count}));
        // An operator may create a pod from the spec of one that is still gated.
        assert_eq!(case.dry_run(&pod).unwrap()["spec"], *spec);
    }
}

#[test]
fn what_the_pod_already_has_is_kept_and_no_name_collides() {
    let longest = "n".repeat(63);
    let class = "c".repeat(59);
    let case = case_with_class(&class);
    let mut first = asking(&longest, &format!("{class}.gpu"), 2);
    first["resources"]["claims"] = json!([{"name": "accelerator-0", "request": "nic"}]);
    first["resources"]["limits"]["example.com/nic"] = "1".into();
    let theirs = json!({"name": "accelerator-0", "resourceClaimName": "nic"});
    let mut pod = pod_with(json!({
        "containers": [container("logs", IDLE, json!([])), first, asking("second", &class, 4)],
        "resourceClaims": [theirs],
        "schedulingGates": [{"name": "example.com/queue"}],
    }));
    pod["metadata"]["annotations"] = json!({"note": "\"kept\""});

    let pod = case.dry_run(&pod).unwrap();
    let spec = &pod["spec"];
    assert_eq!(pod["metadata"]["annotations"]["note"], "\"kept\"");
    assert_eq!(spec["schedulingGates"], json!([{"name": "example.com/queue"}, {"name": GATE}]));
    assert_eq!(spec["resourceClaims"][0], theirs);
    assert_eq!(
        [0, 1, 2].map(|index| spec["containers"][index]["resources"].clone()),
        [
            json!({}),
            json!({
                "limits": {"example.com/nic": "1"}, "requests": {"example.com/nic": "1"},
                "claims": [{"name": "accelerator-0", "request": "nic"}, {"name": "accelerator-1"}],
            }),
            json!({"claims": [{"name": "accelerator-2"}]}),
        ]
    );
    let count = |index: usize| {
        request_of(&pod, &spec["resourceClaims"][index]["name"])["count"].as_u64().unwrap()
    };
    assert_eq!([1, 2].map(count), [2, 4]);
}

#[test]
fn an_init_container_borrows_devices_and_a_sidecar_gets_its_own() {
    let case = case_with_class("plain");
    let admit = |containers: Value, init: Value| {
        case.dry_run(&pod_with(json!({"containers": containers, "initContainers": init})))
    };
    let ask = |name, count: u32| asking(name, "plain", count);
    let mut sidecar = ask("sidecar", 1);
    sidecar["restartPolicy"] = "Always".into();

    let pod = admit(json!([ask("a", 4), ask("b", 2)]), json!([ask("c", 2), ask("d", 3)])).unwrap();
    assert_eq!(counts(&pod), (vec![4, 2], vec![4, 2, 2, 4]));
    // A sidecar runs beside the init containers that follow it, so it lends them nothing.
    let pod = admit(json!([ask("a", 4)]), json!([sidecar, ask("c", 1)])).unwrap();
    assert_eq!(counts(&pod), (vec![4, 1], vec![4, 1, 4]));
    let idle = container("main", IDLE, json!([]));
    let pod = admit(json!([idle]), json!([ask("c", 1), ask("d", 2), ask("e", 2)])).unwrap();
    assert_eq!(counts(&pod), (vec![2], vec![2, 2, 2]));

    let refusal = admit(json!([ask("a", 1)]), json!([ask("c", 2)])).unwrap_err();
    assert_contains(&refusal, "init container c uses the devices of a container");
}

#[test]
fn a_container_requests_what_the_class_needs_of_the_node_for_each_device() {
    let case = Case::new();
    let each = json!({"cpu": "0.1", "memory": "1.5Gi", "storage": 1000});
    create_class(&case, "hungry", json!({"hostPerDevice": each}));
    let requests = |section: &str, resource: &str, amount: &str| {
        let mut container = asking("main", "hungry", 6);
        container["resources"][section][resource] = amount.into();
        let pod = case.dry_run(&pod_of(container));
        pod.map(|pod| pod["spec"]["containers"][0]["resources"]["requests"].clone())
    };
    let with_memory = |memory| json!({"cpu": "600m", "memory": memory, "ephemeral-storage": "6k"});
    assert_eq!(requests("requests", "memory", "1Gi"), Ok(with_memory("9Gi")));
    assert_eq!(requests("requests", "memory", "10Gi"), Ok(with_memory("10Gi")));
    assert_eq!(requests("limits", "cpu", "600m"), Ok(with_memory("9Gi")));
    assert_contains(
        &requests("limits", "memory", "8Gi").unwrap_err(),
        "container main has a memory limit of 8Gi, but the class hungry needs 1.5Gi for each of \
         its 6 devices",
    );
}

#[test]
fn a_pod_that_asks_for_no_device_is_left_alone() {
    let case = case_with_class("plain");
    let none = container("main", IDLE, json!([]));
    for container in [none, asking("main", "plain", 0), asking("main", "unknown", 0)] {
        let pod = case.dry_run(&pod_of(container)).unwrap();
        let added = ["/metadata/annotations", "/spec/schedulingGates", "/spec/resourceClaims"];
        assert_eq!(added.map(|field| pod.pointer(field)), [None; 3]);
    }
    let containers = [asking("none", "unknown", 0), asking("some", "plain", 2)];
    let pod = case.dry_run(&pod_with(json!({"containers": containers}))).unwrap();
    assert_eq!(counts(&pod), (vec![2], vec![2]));
}

#[test]
fn a_pod_that_could_never_be_placed_is_refused_with_the_cause() {
    let case = case_with_class("plain");
    create_class(&case, "other", json!({}));
    let one = || asking("main", "plain", 1);
    let with = |section: &str, class: &str, count: u32| {
        let mut container = one();
        container["resources"][section][format!("class.polydra.dev/{class}")] = count.into();
        pod_of(container)
    };
    let beside = |class| pod_with(json!({"containers": [one(), asking("second", class, 1)]}));
    for (pod, cause) in [
        (pod_of(asking("main", "plane", 1)), "class.polydra.dev/plane names no AcceleratorClass"),
        (pod_of(asking("main", "plain.impl.h100", 1)), "names no AcceleratorClass"),
        (pod_of(asking("main", "plain", 33)), "33 devices, but a claim has 1 to 32"),
        (pod_of(asking("main", "plain", "1E")), "1E devices, but a claim has 1 to 32"),
        (pod_of(asking("main", "plain", "500m")), "must be an integer"),
        (pod_of(asking("main", "plain", -1)), "must be greater than or equal to 0"),
        (with("requests", "plain", 0), "must be equal to class.polydra.dev/plain limit"),
        (with("limits", "plain.gpu", 1), "both with and without .gpu"),
        (with("limits", "other", 1), "only one class"),
        (beside("other"), "only one class"),
        (beside("plane"), "asks for class.polydra.dev/plain and class.polydra.dev/plane"),
        (pod_with(json!({"containers": [one()], "nodeName": "node1"})), "cannot set spec.nodeName"),
    ] {
        assert_contains(&case.dry_run(&pod).unwrap_err(), cause);
    }
}

/// A pod as the controller leaves it, with the image of its first container chosen.
fn placed_pod(case: &Case) -> Value {
    let containers = [asking("main", "plain", 2), container("logs", IDLE, json!([]))];
    let mut pod = case.dry_run(&pod_with(json!({"containers": containers}))).unwrap();
    pod["metadata"]["annotations"][PLACED] = r#"{"runtime":"cuda","model":"h100"}"#.into();
    pod["metadata"]["annotations"]["image.polydra.dev/main"] = "rocm=a:1, cuda=b:1".into();
    pod["spec"]["containers"][0]["image"] = "b:1".into();
    pod["spec"]["schedulingGates"].take();
    pod
}

#[test]
fn a_copy_of_a_placed_pod_is_placed_afresh() {
    let case = case_with_class("plain");
    let placed = placed_pod(&case);
    let copy = case.dry_run(&placed).unwrap();
    assert_eq!(copy["spec"]["schedulingGates"], json!([{"name": GATE}]));
    assert_eq!(copy["metadata"]["annotations"].get(PLACED), None);
    assert_eq!(
        [0, 1].map(|index| text(&copy["spec"]["containers"][index]["image"])),
        ["BY-ACCELERATOR", "polydra-shell:local"]
    );
    assert_eq!(counts(&copy), (vec![2], vec![2]));

    let mut bound = placed.clone();
    bound["spec"]["nodeName"] = "node1".into();
    assert_contains(&case.dry_run(&bound).unwrap_err(), "cannot set spec.nodeName");
    let mut bare = placed;
    bare["metadata"]["annotations"].take();
    assert_contains(
        &case.dry_run(&bare).unwrap_err(),
        "needs the annotation request.polydra.dev/accelerator-0",
    );
}

#[test]
fn without_mutating_policies_the_limit_is_refused_and_the_gated_form_is_admitted() {
    let case = case_with_class("plain");
    let limited = pod_of(asking("main", "plain", 2));
    let (gated, placed) = (case.dry_run(&limited).unwrap(), placed_pod(&case));

    // Helm knows of no MutatingAdmissionPolicy when it renders without a cluster.
    let chart = repo().join("chart");
    let template = ["helm", "template", "polydra", chart.to_str().unwrap(), "-n=polydra"];
    let rendered = cluster(&[&template[..], &["-s=templates/class-resources.yaml"]].concat());
    case.finally(|| helm_upgrade(&["--no-hooks"]));
    try_kubectl(&["apply", "--server-side", "--field-manager=helm", "-f-"], &rendered).unwrap();
    kubectl(&["delete", "mutatingadmissionpolicies", "-l=app.kubernetes.io/name=polydra"]);

    let refusal = |pod| case.dry_run(pod).err().unwrap_or_default();
    let message = await_contains(|| refusal(&limited), "needs MutatingAdmissionPolicy");
    assert_contains(&message, "polydra claim --into");
    await_contains(|| refusal(&placed), "needs the scheduling gate polydra.dev/placement");
    assert_eq!(case.dry_run(&gated).unwrap()["spec"], gated["spec"]);
}

#[test]
fn other_pods_are_admitted_while_the_api_server_cannot_find_the_classes() {
    let case = case_with_class("plain");
    let policy = "mutatingadmissionpolicy/polydra-class-resources";
    let set_kind = move |kind: &str| {
        let patch = json!({"spec": {"paramKind": {"kind": kind}}}).to_string();
        kubectl(&["patch", policy, "--type=merge", "--field-manager=helm", "-p", &patch]);
    };
    // The CRD cannot be deleted while Polydra is installed, so name a kind that has none.
    case.finally(move || set_kind("AcceleratorClass"));
    set_kind("Missing");
    let refusal = || case.dry_run(&pod_of(asking("main", "plain", 1))).err().unwrap_or_default();
    await_contains(refusal, "polydra-class-resources did not run");
    case.dry_run(&pod("other", &[])).unwrap();
}
