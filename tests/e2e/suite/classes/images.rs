//! The controller replaces the image `BY-ACCELERATOR` with the one listed for the pod's hardware.

use super::records::await_records;
use crate::harness::*;

const SHELL: &str = "polydra-shell:local";

/// A pod whose images are yet to be chosen from these lists. Its init container has no claim.
fn undecided(name: &str, init: &str, main: &str) -> Value {
    let mut pod = pod(name, &[name]);
    pod["spec"]["initContainers"] = json!([container("init", "echo init=$FOR", json!([]))]);
    for list in ["initContainers", "containers"] {
        pod["spec"][list][0]["image"] = "BY-ACCELERATOR".into();
    }
    pod["metadata"]["annotations"] =
        json!({"image.polydra.dev/init": init, "image.polydra.dev/main": main});
    pod
}

fn images(case: &Case, pod: &str) -> String {
    case.kubectl(&[
        "get",
        "pod",
        pod,
        "-o=jsonpath={.spec.initContainers[*].image} {.spec.containers[*].image}",
    ])
}

#[test]
fn each_vendor_gets_its_image_and_with_no_match_nothing_runs_until_the_annotation_is_mended() {
    let case = Case::new();
    let rocm = load_image("for-rocm", &["FOR=rocm"], |_| ());
    let both = format!("cuda=absent:1, h100={SHELL},\n rocm={rocm}");
    let cuda = format!("cuda={SHELL}");
    for (name, device, main) in [
        ("amd", AMD.first, &both),
        ("nvidia", NVIDIA.first, &both),
        ("unlisted", AMD.second, &cuda),
    ] {
        case.claim(name, only(device));
        case.apply(&undecided(name, &both, main));
    }
    case.await_running("amd");
    case.await_running("nvidia");
    assert_eq!(case.kubectl(&["logs", "amd", "-c=init"]), "init=rocm");
    assert_eq!(["amd", "nvidia"].map(|pod| case.sh(pod, "echo $FOR")), ["rocm", ""]);
    case.await_event("nvidia", &format!("container main gets {SHELL}, the image for h100"));
    let records = await_records(&case, 2);
    assert_eq!([&records[0]["image"], &records[1]["image"]], [&rocm, SHELL]);
    assert_ne!(records[0]["imageDigest"], records[1]["imageDigest"]);

    case.await_event(
        "unlisted",
        "image.polydra.dev/main lists no image for mi300x or gfx942 or rocm",
    );
    assert_eq!(images(&case, "unlisted"), "BY-ACCELERATOR BY-ACCELERATOR");
    assert_eq!(case.pod("unlisted")["status"]["phase"], "Pending");
    let mended = format!("image.polydra.dev/main=gfx942={rocm}");
    case.kubectl(&["annotate", "--overwrite", "pod/unlisted", &mended]);
    case.await_running("unlisted");
    assert_eq!(case.pod("unlisted")["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
fn the_controller_can_change_only_the_placeholder_and_only_to_a_listed_image() {
    let case = Case::new();
    // Its claim does not exist, so it is never scheduled.
    let mut pod = undecided("pod", "cuda=a:1", "cuda=b:1, rocm = c:1");
    pod["metadata"]["annotations"]["image.polydra.dev/fixed"] = "cuda=b:1".into();
    pod["spec"]["containers"].as_array_mut().unwrap().push(container("fixed", IDLE, json!([])));
    case.apply(&pod);
    let token = kubectl(&["-n=polydra", "create", "token", "polydra-controller"]);
    let patch = |patch: Value| {
        let args =
            ["patch", "-f-", "--dry-run=server", "--token", &token, "-p", &patch.to_string()];
        case.try_kubectl(&args, &pod.to_string())
    };
    let image = |list: &str, name: &str, image: &str| {
        let container = json!({"name": name, "image": image});
        json!({"spec": {list: [container]}})
    };
    patch(image("initContainers", "init", "a:1")).unwrap();
    patch(image("containers", "main", "c:1")).unwrap();
    let mut listed_by_itself = image("containers", "main", "d:1");
    listed_by_itself["metadata"] = json!({"annotations": {"image.polydra.dev/main": "cuda=d:1"}});
    for refused in [
        image("containers", "main", "a:1"),
        image("containers", "main", "b"),
        image("initContainers", "init", "b:1"),
        image("containers", "fixed", "b:1"),
        listed_by_itself,
        json!({"metadata": {"labels": {"a": "b"}}}),
        json!({"metadata": {"finalizers": ["a.test/b"]}}),
        json!({"spec": {"activeDeadlineSeconds": 1}}),
    ] {
        assert_contains(&patch(refused).unwrap_err(), "the Polydra controller may change only");
    }
}
