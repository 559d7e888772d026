//! Each vendor's resources, and the sets that its runtime accepts.

use std::collections::BTreeSet;

use crate::*;

#[test]
fn a_resource_becomes_a_selector_on_its_name_in_the_class_that_has_every_form() {
    let class = "accelerator.polydra.dev";
    for (resource, claim) in [
        (GPU, "gpu"),
        ("nvidia.com/mig-1g.10gb", "mig-1g-10gb"),
        ("nvidia.com/mig-1g.10gb.me", "mig-1g-10gb-me"),
        ("nvidia.com/gpu.shared", "gpu-shared"),
        ("nvidia.com/mig-1g.10gb.shared", "mig-1g-10gb-shared"),
        ("amd.com/gpu", "gpu"),
        ("amd.com/cpx_nps4", "cpx-nps4"),
        ("gpu.intel.com/i915", "i915"),
        ("gpu.intel.com/xe", "xe"),
        ("npu.intel.com/accel", "accel"),
        ("habana.ai/gaudi", "gaudi"),
        ("google.com/tpu", "tpu"),
        ("aws.amazon.com/neuron", "neuron"),
    ] {
        let converted = convert(&asking(&format!("{resource}: 4"), ""));
        let cel = format!(
            r#"device.attributes["polydra.dev"].?resourceName.orValue("") == "{resource}""#
        );
        let selectors = json!([{"cel": {"expression": cel}}]);
        let expected = json!({"deviceClassName": class, "count": 4, "selectors": selectors});
        assert_eq!(converted.request(claim), expected);
        assert_eq!(converted.workload()["spec"]["tolerations"], json!([toleration(resource)]));
    }
}

#[test]
fn several_chips_are_asked_for_as_a_legal_set() {
    let alone = concat!(
        r#"a.?model.orValue("") == "7x" || "#,
        r#"(a.?group4.orValue("") == "" && a.?group8.orValue("") == "")"#,
    );
    for (resource, count, group, selector) in [
        ("google.com/tpu", 1, None, Some(alone)),
        ("google.com/tpu", 2, Some("group2"), None),
        ("google.com/tpu", 4, Some("group4"), None),
        ("google.com/tpu", 8, Some("group8"), None),
        ("aws.amazon.com/neuron", 1, None, None),
        ("aws.amazon.com/neuron", 2, Some("group2"), None),
        ("aws.amazon.com/neuron", 6, None, Some(r#"a.?group8.orValue("") == """#)),
        ("aws.amazon.com/neuron", 8, Some("group8"), None),
        ("aws.amazon.com/neuron", 12, None, Some(r#"a.?architecture.orValue("") == "inf2""#)),
        ("aws.amazon.com/neuron", 16, None, None),
        ("aws.amazon.com/neuroncore", 1, None, None),
        ("aws.amazon.com/neuroncore", 2, Some("group2"), None),
        ("aws.amazon.com/neuroncore", 32, None, Some(r#"a.?architecture.orValue("") == "trn1""#)),
        ("habana.ai/gaudi", 4, None, None),
    ] {
        let converted = convert(&asking(&format!("{resource}: {count}"), ""));
        let claim = resource.rsplit('/').next().unwrap();
        let constraints =
            group.map(|name| json!([{"matchAttribute": format!("polydra.dev/{name}")}]));
        assert_eq!(converted.devices(claim)["constraints"], json!(constraints));
        assert_eq!(converted.selectors(claim), Vec::from_iter(selector));
        assert_eq!(converted.messages.contains("can stall the scheduler"), count > 8);
    }
    assert_refused(&asking("google.com/tpu: 3", ""), 8, "libtpu takes");
    assert_refused(&asking("aws.amazon.com/neuron: 3", ""), 8, "needs connected chips");
    assert_refused(&asking("aws.amazon.com/neuroncore: 3", ""), 8, "needs consecutive cores");
}

#[test]
fn other_resources_stay() {
    let others = "hugepages-2Mi: 1Gi, vpc.amazonaws.com/efa: 4, rdma/hca: 1, nvidia.com/mlnxnics: \
                  1, example.com/dongle: 1";
    let converted = convert(&asking(&format!("{others}, nvidia.com/gpu: 1"), ""));
    assert!(converted.text.contains(&format!("limits: {{{others}}}\n")), "{}", converted.text);
    converted.assert_says("<stdin>:8: warning: example.com/dongle");
    assert_eq!(converted.messages.matches("<stdin>").count(), 1);
}

#[test]
fn two_vendors_in_one_container_get_a_claim_each() {
    let converted = convert(&asking("nvidia.com/gpu: 1, amd.com/gpu: 2", ""));
    for (claim, resource) in [("gpu", GPU), ("gpu-2", "amd.com/gpu")] {
        assert!(converted.request(claim)["selectors"].to_string().contains(resource));
    }
    let tolerations = json!([toleration(GPU), toleration("amd.com/gpu")]);
    assert_eq!(converted.workload()["spec"]["tolerations"], tolerations);
}

#[test]
fn every_resource_that_simulated_hosts_offer_converts() {
    for profile in ["mixed", "a100-mig", "mi300x-cpx", "gaudi3x8", "tpu-v6e", "trn2x16"] {
        let dir = tempfile::tempdir().unwrap();
        polydra_sim::build(profile, dir.path()).unwrap();
        let mut discover = Command::new(env!("CARGO_BIN_EXE_polydra"));
        let output = discover.args(["discover", "-o=json", "--host-root"]).arg(dir.path()).output();
        let found: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
        let devices =
            found["devices"].as_array().unwrap().iter().map(|device| &device["attributes"]);
        let offers: BTreeSet<_> =
            devices.filter_map(|attributes| attributes["resourceName"].as_str()).collect();
        assert!(!offers.is_empty(), "{profile}");
        for resource in offers {
            let text = convert(&asking(&format!("{resource}: 1"), "")).text;
            assert!(text.contains(&format!("== \"{resource}\"")), "{text}");
        }
    }
}
