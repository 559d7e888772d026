//! What the cluster makes of converted manifests.

use std::fs;

use crate::harness::*;

const EXAMPLE: &str = "examples/extended-resources.yaml";

fn convert(manifest: &str) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, manifest).unwrap();
    polydra(&["convert", file.path().to_str().unwrap()], "")
}

#[test]
fn converted_manifests_run_through_claims() {
    let case = Case::new();
    // The second has no tolerations, which an admission plugin adds only for extended resources.
    for file in [EXAMPLE, "examples/old-manifests.yaml"] {
        let converted = convert(&fs::read_to_string(repo().join(file)).unwrap()).unwrap();
        assert_eq!(convert(&converted).unwrap(), converted);
        case.try_kubectl(&["create", "-f-"], &converted).unwrap();
    }
    case.kubectl(&["wait", "--for=condition=Available", "deployments", "--all", "--timeout=3m"]);
    case.kubectl(&["wait", "--for=condition=Complete", "job/old-job", "--timeout=3m"]);
    assert_contains(&case.kubectl(&["logs", "job/old-job"]), "POLYDRA_DEVICE_AMD_");
    for (pod, node, count) in [
        ("deployment/nvidia", "/dev/nvidia", 1),
        ("deployment/amd", "/dev/dri/renderD", 1),
        ("deployment/old-server", "/dev/nvidia", 2),
    ] {
        let gpus = case.usable_gpus(pod);
        assert_eq!(gpus.split(' ').filter(|gpu| gpu.starts_with(node)).count(), count, "{gpus}");
    }
}

/// Converts the objects, and creates the result.
fn create_converted(case: &Case, objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let converted = polydra(&["convert", "--api-version", version()], &list.to_string());
    case.try_kubectl(&["create", "-f-"], &converted.unwrap()).unwrap();
}

fn version() -> &'static str {
    RESOURCE_API.trim_start_matches("resource.k8s.io/")
}

#[test]
fn a_converted_claim_for_a_vendors_driver_gets_that_vendors_device() {
    let case = Case::new();
    let hopper = "device.attributes['gpu.nvidia.com'].architecture == 'Hopper'";
    for (vendor, selectors) in
        [("nvidia", json!([{"cel": {"expression": hopper}}])), ("amd", json!([]))]
    {
        let fields =
            json!({"deviceClassName": format!("gpu.{vendor}.com"), "selectors": selectors});
        let devices = json!({"devices": {"requests": [request("gpu", fields)]}});
        create_converted(
            &case,
            &[resource("ResourceClaim", vendor, devices), pod(vendor, &[vendor])],
        );
        case.await_running(vendor);
        let [device] = &case.allocated(vendor)[..] else { panic!() };
        assert!(device.starts_with(vendor), "{device}");
    }
}

#[test]
fn a_converted_pod_keeps_hamis_choice_of_cards() {
    let case = Case::new();
    for (name, key, value) in [
        ("h100", "use-gputype", "A100,H100"),
        ("h200", "use-gputype", "H200"),
        ("other", "nouse-gputype", "H100"),
    ] {
        let mut pod = old_pod(name, GPU, 1);
        pod["metadata"]["annotations"][format!("nvidia.com/{key}")] = value.into();
        create_converted(&case, &[pod]);
    }
    case.await_running("h100");
    ["h200", "other"].iter().for_each(|pod| case.await_event(pod, "cannot allocate all claims"));
}

/// The objects of a manifest as kubectl reads them, with lists taken apart.
fn objects(manifest: &str) -> Vec<Value> {
    let read = try_kubectl(&["create", "--dry-run=client", "-o=json", "-f-"], manifest).unwrap();
    let read = serde_json::Deserializer::from_str(&read).into_iter::<Value>().map(Result::unwrap);
    read.flat_map(|object| object["items"].as_array().cloned().unwrap_or_else(|| vec![object]))
        .collect()
}

#[test]
fn every_form_of_a_file_gives_kubectl_the_same_objects() {
    let documents = fs::read_to_string(repo().join(EXAMPLE)).unwrap();
    let expected = objects(&convert(&documents).unwrap());
    assert_eq!(expected.len(), 4, "two Deployments and their templates");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects(&documents)});
    let yaml_items = documents.split("\n---\n").map(|document| document.replace('\n', "\n  "));
    let yaml_items: String = yaml_items.map(|document| format!("- {document}\n")).collect();
    for (form, manifest) in [
        ("CRLF", documents.replace('\n', "\r\n")),
        ("BOM", format!("\u{feff}{documents}")),
        ("JSON", format!("{list:#}")),
        ("List", format!("apiVersion: v1\nkind: List\nitems:\n{yaml_items}")),
    ] {
        assert_eq!(objects(&convert(&manifest).unwrap()), expected, "{form}");
    }
}

#[test]
fn a_manifest_that_cannot_be_converted_is_left_as_it_is_and_its_line_is_named() {
    let example = fs::read_to_string(repo().join(EXAMPLE)).unwrap();
    let nvidia = example.split("\n---\n").next().unwrap();
    for limit in ["nvidia.com/gpu: {{ .Values.gpus }}", "nvidia.com/gpucores: 1"] {
        let manifest = nvidia.replace("nvidia.com/gpu: 1", limit);
        let line = manifest.lines().position(|line| line.contains(limit)).unwrap() + 1;
        let output = convert(&manifest).unwrap_err();
        assert_contains(&output, &manifest);
        assert_contains(&output, &format!(":{line}:"));
    }
}
