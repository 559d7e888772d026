//! What selectors and ledgers rely on: each simulated host's device names, attributes and values.

use polydra_compatibility::{Lines, assert_kept, fields};
use serde_json::Value;

use crate::programs::{program, stdout};

/// Node configs to discover with, by simulated host. Every host is also tried with none.
const CONFIGS: &[(&str, &str)] = &[
    ("edge", include_str!("../../../examples/custom-fpga.yaml")),
    ("edge", "families: {cpu: true}"),
    ("h100-nvl", "partitions: [{onDemand: true}]"),
    ("inf2x12", "partitions: [{onDemand: true}]"),
    ("mixed", "sharing: [{by: shares, shares: 2}]"),
];

#[test]
fn every_device_keeps_its_name_and_attributes() {
    let (mut lines, mut output) = (Lines::new(), Lines::new());
    for profile in polydra_sim::PROFILES.iter().map(|profile| profile.name) {
        let dir = tempfile::tempdir().unwrap();
        let tree = polydra_sim::build(profile, dir.path()).unwrap();
        let configs =
            CONFIGS.iter().filter(|(host, _)| *host == profile).map(|(_, config)| *config);
        for config in configs.chain([""]) {
            let head = if config.contains("kind:") {
                ""
            } else {
                "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n"
            };
            tree.write("config", [head, config].concat()).unwrap();
            let mut discover = program("polydra");
            discover.args(["discover", "-ojson", "--tpu-metadata-address=none", "--host-root"]);
            discover.arg(tree.root()).arg("--config").arg(tree.path("config"));
            let found: Value =
                serde_json::from_str(&stdout(discover.env("LD_PRELOAD", tree.preload()))).unwrap();
            output.extend(fields("", &found));
            for list in ["devices", "onDemand"].iter().filter_map(|list| found[list].as_array()) {
                // Attributes are listed only for the first whole device and partition of each
                // model.
                let mut shown = Lines::new();
                for device in list {
                    let (name, attributes) =
                        (device["name"].as_str().unwrap(), &device["attributes"]);
                    lines.insert(format!("{profile} {name}"));
                    if shown.insert(format!(
                        "{} {}",
                        attributes["model"],
                        attributes["partition"] == ""
                    )) {
                        let facts =
                            [attributes, &device["capacity"]].map(|part| part.as_object().unwrap());
                        let facts = facts.into_iter().flatten();
                        lines.extend(
                            facts.map(|(key, value)| format!("{profile} {name} {key}={value}")),
                        );
                    }
                }
            }
        }
    }
    assert_kept("devices", &lines);
    assert_kept("json/discover", &output);
}
