//! Claims that were written for a vendor's DRA driver.

use crate::*;

/// A template whose one request has these fields on line 7, and whose `devices` has `more`.
fn claim(fields: &str, more: &str) -> String {
    format!(
        "kind: ResourceClaimTemplate\nspec:\n  spec:\n    devices:\n      requests:\n      \
         - name: card\n        exactly: {{{fields}}}\n      {more}\n"
    )
}

fn selecting(class: &str, cel: &str) -> String {
    claim(
        &format!(r#"deviceClassName: {class}, selectors: [{{cel: {{expression: "{cel}"}}}}]"#),
        "",
    )
}

fn devices(converted: &Converted) -> Value {
    let object = converted.workload().to_string();
    let short = object.replace(r#"device.attributes[\"polydra.dev\"].?"#, "");
    let short: Value = serde_json::from_str(&short.replace(r#".orValue(\"\")"#, "")).unwrap();
    short["spec"]["spec"]["devices"].clone()
}

fn first_selector(converted: &Converted) -> String {
    let cel = &devices(converted)["requests"][0]["exactly"]["selectors"][0]["cel"];
    cel["expression"].as_str().unwrap().into()
}

#[test]
fn a_vendors_class_becomes_ours_for_the_same_unshared_devices() {
    for (theirs, ours, selector) in [
        ("gpu.nvidia.com", "nvidia", r#"kind == "gpu" && partition == """#),
        ("mig.nvidia.com", "accelerator", r#"vendor == "nvidia" && kind == "gpu" && parent != """#),
        ("gpu.amd.com", "accelerator", r#"runtime == "rocm""#),
        ("gpu.intel.com", "accelerator", r#"runtime == "oneapi""#),
        ("gaudi.intel.com", "intel", r#"runtime == "synapse""#),
    ] {
        let converted = convert(&claim(&format!("deviceClassName: {theirs}, count: 2"), ""));
        let request = devices(&converted)["requests"][0]["exactly"].take();
        assert_eq!(request["deviceClassName"], format!("{ours}.polydra.dev"));
        assert_eq!(request["count"], 2);
        let cel = first_selector(&converted);
        assert!(cel.starts_with(selector) && cel.contains("shared"), "{cel}");
        converted.assert_says("<stdin>:1: warning: a ResourceClaimTemplate cannot be changed");
    }
}

#[test]
fn every_form_of_a_request_is_converted() {
    let named = "deviceClassName: gpu.amd.com";
    let requests = format!("[{{name: a, {named}}}, {{name: b, firstAvailable: [{{{named}}}]}}]");
    let input = format!("kind: ResourceClaim\nspec:\n  devices: {{requests: {requests}}}\n");
    assert_eq!(convert(&input).text.matches("deviceClassName: accelerator.polydra.dev").count(), 2);
    let to_class = Converted::attempt(&["--class=big"], &input);
    assert_eq!(to_class.text.matches("deviceClassName: big").count(), 2);
}

#[test]
fn selectors_and_constraints_are_said_with_our_attributes() {
    let theirs = "device.attributes['gpu.nvidia.com']";
    let profiles = format!("{theirs}.profile == '1g.5gb' || {theirs}.profile != '2g.10gb'");
    assert_eq!(
        first_selector(&convert(&selecting("mig.nvidia.com", &profiles))),
        r#"partition == "1g.5gb" || !(partition == "2g.10gb")"#
    );
    let product = format!("{theirs}.productName == 'NVIDIA L4' && {theirs}.uuid == 'GPU-a'");
    assert_eq!(
        first_selector(&convert(&selecting("gpu.nvidia.com", &product))),
        r#"model == "l4" && partition == "" && id == "GPU-a""#
    );
    let constraints = "constraints: [{matchAttribute: gpu.nvidia.com/parentUUID}, \
                       {matchAttribute: resource.kubernetes.io/pcieRoot}]";
    let converted = convert(&claim("deviceClassName: mig.nvidia.com", constraints));
    let matched = ["polydra.dev/parent", "resource.kubernetes.io/pcieRoot"];
    let expected = matched.map(|attribute| json!({"matchAttribute": attribute}));
    assert_eq!(devices(&converted)["constraints"], json!(expected));
}

#[test]
fn what_has_no_equivalent_keeps_the_whole_claim() {
    let gpu = "deviceClassName: gpu.nvidia.com";
    for cel in [
        "device.attributes['gpu.nvidia.com'].productName.lowerAscii().matches('^.*a100.*$')",
        "device.attributes['gpu.nvidia.com'].brand == 'Nvidia'",
        "device.attributes['other.com'].uuid == 'a'",
    ] {
        assert_refused(&selecting("gpu.nvidia.com", cel), 7, "gpu.nvidia.com: no selector");
    }
    assert_refused(&claim("deviceClassName: vfio.gpu.nvidia.com", ""), 7, "virtual machine");
    assert_refused(
        &claim(&format!("{gpu}, capacity: {{requests: {{a: 1}}}}"), ""),
        7,
        "capacities",
    );
    assert_refused(&claim(gpu, "config: [{opaque: {driver: gpu.nvidia.com}}]"), 8, "this config");
    assert_refused(
        &claim(gpu, "constraints: [{matchAttribute: gpu.nvidia.com/brand}]"),
        8,
        "brand",
    );
}

#[test]
fn another_drivers_claim_stays_in_silence() {
    let input = claim("deviceClassName: compute-domain-daemon.nvidia.com", "");
    let converted = convert(&input);
    assert_eq!((converted.text, &*converted.messages), (input, ""));
}
