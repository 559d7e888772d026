//! `polydra claim` and `polydra quota` without a cluster, as their users run them.

#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const CLASS: &str = "--class-file=examples/new-hardware/class.yaml";

/// Runs the command, and returns the documents that it prints, or else its standard error.
fn polydra(args: &[&str], input: &str) -> Result<Vec<Value>, String> {
    let mut child = Command::new(env!("CARGO_BIN_EXE_polydra"))
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .args(args)
        .arg("--offline")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [text, error] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() {
        // kubectl reads `0755` as octal.
        let options = serde_saphyr::options! { legacy_octal_numbers: true };
        Ok(serde_saphyr::from_multiple_with_options(&text, options).unwrap())
    } else {
        Err(error)
    }
}

fn devices(flags: &[&str]) -> Value {
    polydra(&[&["claim", "training"], flags].concat(), "").unwrap()[0]["spec"]["spec"]["devices"]
        .take()
}

#[test]
fn flags_and_a_file_say_the_same_and_flags_win() {
    let file = ["claim", "-f=examples/request.yaml", "--count=4"];
    let flags = [
        "claim",
        "high-memory-training",
        "--count=4",
        "--min-memory-gib=80",
        "--precision=bf16",
        "--high-speed-collective",
        "--runtime=cuda",
    ];
    let template = polydra(&file, "").unwrap();
    assert_eq!(template, polydra(&flags, "").unwrap());
    let pod = &polydra(&[&file[..], &["--pod"]].concat(), "").unwrap()[0]["spec"];
    assert_eq!(
        pod["resourceClaims"][0]["resourceClaimTemplateName"],
        template[0]["metadata"]["name"]
    );
    assert_eq!(
        pod["containers"][0]["resources"]["requests"],
        json!({"cpu": "48", "memory": "512Gi"})
    );
    assert_ne!(polydra(&flags[..6], "").unwrap()[0]["metadata"], template[0]["metadata"]);
}

#[test]
fn no_count_above_eight_is_written_unasked() {
    let request = |flags| devices(flags)["requests"][0]["exactly"].take();
    assert_eq!(request(&["--count=8"])["count"], 8);
    let all = request(&["--count=9"]);
    assert_eq!((&all["allocationMode"], &all["count"]), (&json!("All"), &Value::Null));
    assert_eq!(request(&["--count=9", "--exact-count"])["count"], 9);
    let old = polydra(&["claim", "training", "--count=9", "--api-version=v1beta1"], "");
    assert!(old.unwrap_err().contains("--exact-count"));
}

#[test]
fn named_hardware_gets_its_groups_and_v1beta1_its_flat_request() {
    let devices = devices(&["--count=4", "--vendor=aws", "--api-version=v1beta1"]);
    assert_eq!(devices["constraints"][2]["matchAttribute"], "polydra.dev/group4");
    assert_eq!(devices["requests"][0]["deviceClassName"], "training");
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let error = polydra(&["claim", "-f=-"], "class:\u{a0}training\ncount: 2\n").unwrap_err();
    assert!(error.contains("line 1 has a no-break space"), "{error}");
}

#[test]
fn a_limit_stays_text() {
    let devices = devices(&[r#"--model=a" || true || "\"#]);
    assert_eq!(
        devices["requests"][0]["exactly"]["selectors"][0]["cel"]["expression"],
        r#"device.attributes["polydra.dev"].?model.orValue("") == "a\" || true || \"\\""#
    );
}

#[test]
fn an_empty_limit_is_not_taken_for_none() {
    let error = polydra(&["claim", "-f=-"], "acceleratorClass: a\nlimits:\n  runtime:\n");
    assert!(error.unwrap_err().contains("limits.runtime has no value"));
}

#[test]
fn a_workload_keeps_its_values() {
    let job = r#"
kind: CronJob
metadata: {name: nightly, namespace: team}
spec:
  jobTemplate: {spec: {template: {spec: {
    containers: [
      {name: a, args: ["yes", "0755", "1e3", "null", "1_000", "12:30", "x\n  y\n"]},
      {name: b}],
    volumes: [{configMap: {defaultMode: 0755}}]}}}}
"#;
    let args = ["claim", "training", "--into=-", "--container=b", "--template"];
    assert!(polydra(&args[..3], job).unwrap_err().contains("[a, b] with --container"));
    let [template, job] = &polydra(&args, job).unwrap()[..] else { panic!() };
    assert_eq!(template["metadata"]["namespace"], "team");
    let pod = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    assert_eq!(
        pod["containers"][0],
        json!({"name": "a", "args": ["yes", "0755", "1e3", "null", "1_000", "12:30", "x\n  y\n"]})
    );
    assert_eq!(pod["containers"][1]["resources"], json!({"claims": [{"name": "accelerator"}]}));
    assert_eq!(pod["volumes"][0]["configMap"]["defaultMode"], 0o755);
    assert!(polydra(&args, &job.to_string()).unwrap_err().contains("already has a claim"));
}

#[test]
fn a_share_or_a_partition_can_be_asked_for_where_the_class_has_them() {
    for (flag, selector, missing) in [
        ("--require-shared", "shared", "allowShared"),
        ("--require-partition", "partition", "allowPartitions"),
        ("--partition=1g.10gb", r#"partition.orValue("") == "1g.10gb""#, "allowPartitions"),
    ] {
        let cel = devices(&[flag])["requests"][0]["exactly"]["selectors"][0]["cel"].take();
        assert!(cel["expression"].as_str().unwrap().contains(selector), "{cel}");
        assert!(polydra(&["claim", "training", CLASS, flag], "").unwrap_err().contains(missing));
    }
}

#[test]
fn enforcement_is_asked_of_the_scheduler_and_of_the_agent() {
    let enforcing = devices(&["--enforced=memory"]);
    let cel = &enforcing["requests"][0]["exactly"]["selectors"][0]["cel"]["expression"];
    assert!(cel.as_str().unwrap().contains(r#""memory" in device.attributes"#), "{cel}");
    assert_eq!(enforcing["config"][0]["opaque"]["parameters"]["enforced"], json!(["memory"]));
    assert_eq!(devices(&[]).get("config"), None);
    let error = polydra(&["claim", "training", CLASS, "--enforced=cores"], "").unwrap_err();
    assert!(error.contains("possible values: memory"), "{error}");
}

#[test]
fn a_quotas_limits_add_up_to_its_total() {
    let quota = |share| polydra(&["quota", "training", CLASS, "--devices=8", share], "");
    let hard = quota("--share=impl.h100=2,runtime.cuda=1").unwrap()[0]["spec"]["hard"].take();
    let of = |variant| &hard[format!("training{variant}.deviceclass.resource.k8s.io/devices")];
    assert_eq!(["", ".impl.h100", ".runtime.cuda"].map(of), ["5", "2", "1"]);
    assert_eq!(hard.as_object().unwrap().len(), 3);
    assert!(quota("--share=impl.h100=9").unwrap_err().contains("more than --devices"));
    assert!(quota("--share=impl.b200=1").unwrap_err().contains("impl.b200 is none of impl.h100, "));
}

#[test]
fn one_quota_lists_other_classes_and_the_vendors_resources() {
    let quota = |also| polydra(&["quota", "training", CLASS, "--devices=8", "--also", also], "");
    let expected = json!({
        "training.deviceclass.resource.k8s.io/devices": "8",
        "inference.deviceclass.resource.k8s.io/devices": "4",
        "requests.nvidia.com/gpu": "2",
    });
    assert_eq!(quota("inference=4,nvidia.com/gpu=2").unwrap()[0]["spec"]["hard"], expected);
    for (also, cause) in [
        ("training=1", "has two limits"),
        ("inference", "expected CLASS=N"),
        ("inference=-1", "expected CLASS=N"),
        ("Big GPU=1", "expected CLASS=N"),
        ("nvidia.com/=1", "expected CLASS=N"),
        ("class.polydra.dev/inference=1", "the class's name alone"),
        ("requests.nvidia.com/gpu=1", "the resource's name alone"),
    ] {
        assert!(quota(also).unwrap_err().contains(cause), "{also}");
    }
}

#[test]
fn kueue_charges_the_class_resource_or_else_memory() {
    let config = polydra(&["quota", "training", CLASS, "--kueue"], "").unwrap();
    let charged = ["class.polydra.dev/training", "class.polydra.dev/training.gpu"].map(|input| {
        json!({"input": input, "strategy": "Replace", "outputs": {"polydra.dev/training": "1"}})
    });
    assert_eq!(config[0]["resources"]["transformations"], json!(charged));

    let config = &polydra(&["quota", "training", CLASS, "--kueue", "--by-memory"], "").unwrap()[0];
    let mapping = &config["resources"]["deviceClassMappings"][0];
    assert_eq!(mapping["name"], "memory.polydra.dev/training");
    assert_eq!(mapping["sources"][0]["capacity"]["name"], "memory");
    assert_eq!(config["resources"]["transformations"], json!([]));
    assert_eq!(config["featureGates"]["KueueDRAIntegrationConsumableCapacity"], true);
    let mixed = polydra(&["quota", "training", CLASS, "--devices=1", "--by-memory"], "");
    assert!(mixed.unwrap_err().contains("cannot be used with"));
}

#[test]
fn a_kueue_mapping_has_room_for_the_implementations_first() {
    let config = polydra(&["quota", "training", CLASS, "--kueue"], "").unwrap();
    let mapping = &config[0]["resources"]["deviceClassMappings"][0];
    assert_eq!(mapping["name"], "polydra.dev/training");
    let names = mapping["deviceClassNames"].as_array().unwrap();
    assert_eq!(names[..2], ["training", "training.impl.h100"]);
    assert_eq!(names.len(), 8);
}

#[test]
fn a_class_with_shared_devices_is_never_charged_by_memory() {
    let class = json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": "small"},
        "spec": {"anyImplementation": true, "capabilities": {"allowShared": true}},
    });
    let args = ["quota", "small", "--class-file=-", "--kueue", "--by-memory"];
    let printed = polydra(&args, &class.to_string()).unwrap();
    assert_eq!(printed, polydra(&args[..4], &class.to_string()).unwrap());
    assert_eq!(printed[0]["resources"]["deviceClassMappings"][0]["name"], "polydra.dev/small");
}

#[test]
fn a_class_file_without_the_class_names_those_that_it_has() {
    let refusal = polydra(&["claim", "serving", CLASS], "").unwrap_err();
    assert!(refusal.contains(r#"has no AcceleratorClass serving, only ["training"]"#), "{refusal}");
}
