//! What selectors and ledgers rely on: each simulated host's device names, attributes and values.

use polydra_compatibility::{Lines, assert_kept, fields};
use serde_json::Value;

use crate::{program, stdout};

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
        let own = CONFIGS.iter().filter(|(of, _)| *of == profile).map(|(_, config)| *config);
        for config in own.chain([""]) {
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
                // The first of each model and shape stands for the rest.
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
                            [attributes, &device["capacity"]].map(|own| own.as_object().unwrap());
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
