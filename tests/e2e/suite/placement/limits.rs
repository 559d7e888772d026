//! What stops a job: a mistake in it, and a quota.

use super::workload::*;
use crate::harness::*;

#[test]
fn a_pod_that_cannot_be_placed_says_why_and_goes_once_it_is_corrected() {
    let case = Case::new();
    both_vendors(&case, "told");
    let annotated = |key: &str, value: &str| {
        let mut template = template("told", 1);
        template["metadata"]["annotations"][key] = value.into();
        template
    };
    let mut elsewhere = template("told", 1);
    elsewhere["spec"]["nodeSelector"] = json!({"zone": "none"});
    let cases = [
        ("large", template("told", 9), "h100 has no node with 9 devices"),
        ("image", with_images(template("told", 1), "xla=a:1"), "lists no image for mi300x"),
        ("size", annotated("polydra.dev/job-size", "two"), "expected a number of pods"),
        ("wiring", annotated("polydra.dev/wiring", "fast"), "unknown variant `fast`"),
        ("named", annotated("polydra.dev/implementation", "b200"), "has no implementation b200"),
        ("selector", elsewhere, "do not match the pod's node selector"),
    ];
    for (name, template, _) in &cases {
        case.apply(&bare_pod(name, template.clone()));
    }
    for (name, _, cause) in &cases {
        await_held_back(&case, name, 1, cause);
    }
    let images = format!("image.polydra.dev/main=rocm={SHELL}");
    case.kubectl(&["annotate", "--overwrite", "pod/image", &images]);
    await_running_on(&case, "image", &[AMD]);
}

#[test]
fn one_quota_key_covers_every_implementation_and_stops_all_of_a_job() {
    let case = Case::new();
    both_vendors(&case, "rationed");
    let key = "rationed.deviceclass.resource.k8s.io/devices";
    case.kubectl(&["create", "quota", "devices", &format!("--hard={key}=6")]);
    await_eq(|| case.get("quota/devices")["status"]["used"][key].clone(), "0");
    let rocm = with_images(template("rationed", 4), &format!("rocm={SHELL}"));
    case.apply(&job("train", 2, rocm));
    await_held_back(&case, "train", 2, "exceeded quota: devices");
    let raised = json!({"spec": {"hard": {key: "8"}}}).to_string();
    case.kubectl(&["patch", "quota/devices", "-p", &raised]);
    await_running_on(&case, "train", &[AMD, AMD]);
}
