//! The config of NVIDIA's device plugin, inside a node config.

use serde_json::json;

use crate::*;

const FILE: &str = "
      version: v1
      flags:
        migStrategy: mixed
      sharing:
        timeSlicing:
          renameByDefault: true
          resources:
          - name: nvidia.com/gpu
            replicas: 4
          - name: nvidia.com/mig-3g.40gb
            replicas: 2
            devices: [0]";

#[test]
fn gpus_and_instances_are_shared_and_renamed_by_a_map_or_by_its_text() {
    let (_dir, tree) = simulate("a100-mig");
    for style in ["", "|"] {
        let fields = format!("settings:\n  nvidia:\n    devicePluginConfig: {style}{FILE}");
        let found = Found::configured(&tree, &fields);
        let names =
            ["mig-1g.10gb", "mig-3g.40gb.shared", "mig-2g.20gb", "mig-1g.10gb.me", "gpu.shared"];
        assert_eq!(
            found.column("resourceName")[6..],
            names.map(|name| format!("nvidia.com/{name}"))
        );
        let shares = found.devices()[6..].iter().map(|device| &device["capacity"]["shares"]);
        assert_eq!(json!(Vec::from_iter(shares)), json!([null, "2", null, null, "4"]));
        found.assert_problem("resources[1].devices is ignored");
    }
}

#[test]
fn mps_on_a_mig_resource_is_refused_with_the_choices() {
    let (_dir, tree) = empty_host();
    let file = FILE.replace("timeSlicing", "mps");
    let flag = config(&tree, &format!("settings:\n  nvidia:\n    devicePluginConfig:{file}"));
    let output = run(tree.root(), &[&flag]);
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && error.contains("sharing.mps.resources[1].name: MPS divides"),
        "{error}"
    );
    assert!(error.contains("expected nvidia.com/gpu, or use sharing.timeSlicing"), "{error}");
}

#[test]
fn a_rule_cannot_have_mps_on_an_instance_or_without_its_programs() {
    let (_dir, tree) = simulate("a100-mig");
    let rule = "sharing: [{by: shares, shares: 2, limitCompute: true}]";
    Found::configured(&tree, rule).assert_problem("MPS needs nvidia-cuda-mps-control");
    polydra_sim::nvidia::mps::install(&tree).unwrap();
    Found::configured(&tree, rule).assert_problem("leave limitCompute out for instances");
}
