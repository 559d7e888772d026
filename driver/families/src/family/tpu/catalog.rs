//! The names and rules of Google's TPUs, for the chart and the commands.

use super::chips::NAME;
use super::env;
use super::shape::Shape;
use super::vendor::RESOURCE;
use crate::catalog::{
    AnySetRule, Catalog, Condition, Conversion, JobRule, PeerRule, ResourceRule, Selector, Set,
};

pub const ICI: &str = "ici";

pub const CATALOG: Catalog = Catalog {
    vendors: &["google"],
    runtimes: &["xla"],
    links: &[ICI],
    class_resources: &[RESOURCE],
    resource_pattern: Some("google[.]com/tpu$"),
    label_pattern: Some(
        "cloud[.]google[.]com/gke-(tpu-topology|tpu-ici-resiliency|accelerator-count)$",
    ),
    conversion: Conversion {
        resource,
        label_prefixes: &["cloud.google.com/gke-tpu-"],
        label,
        any_set: Some(AnySetRule { runtime: "xla", devices: any_set, needs_group }),
        ray_resource: |_| Some("TPU"),
        peers: Some(PeerRule {
            variables: &["TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES"],
            topology_label: "cloud.google.com/gke-tpu-topology",
        }),
        ..Conversion::NONE
    },
    job: Some(JobRule {
        runtime: "xla",
        fabric_size: |topology| Some(topology.parse::<Shape>().ok()?.chips()),
        variables: env::for_worker,
    }),
    ..Catalog::new(NAME)
};

/// The values of `gke-tpu-accelerator` that mean exactly one model. v5e is left out because it has
/// two values, for hosts that are set up differently.
const ACCELERATORS: &[(&str, &str)] = &[
    ("tpu-v4-podslice", "v4"),
    ("tpu-v5p-slice", "v5p"),
    ("tpu-v6e-slice", "v6e"),
    ("tpu7x", "7x"),
];

fn resource(name: &str) -> Option<Result<ResourceRule, &'static str>> {
    let rule = ResourceRule { needs_whole_claim: true, set };
    (name == RESOURCE).then_some(Ok(rule))
}

fn label(_resource: &str, key: &str, value: &str) -> Option<Condition> {
    Condition::of_model(ACCELERATORS, value)
        .filter(|_| key == "cloud.google.com/gke-tpu-accelerator")
}

fn set(count: u32) -> Result<Set, &'static str> {
    match count {
        1 => {
            // Before 7x, a chip works alone only if it is all that its host has.
            let is_alone =
                Selector::All(vec![Selector::lacks("group4"), Selector::lacks("group8")]);
            Ok(Set::on_hosts(Selector::Any(vec![Selector::equals("model", "7x"), is_alone])))
        }
        2 | 4 | 8 => Ok(Set::group(count)),
        _ => Err("libtpu takes 1, 2, 4 or 8 chips"),
    }
}

fn any_set(count: u32) -> Selector {
    match count {
        // Groups of these sizes are whole hosts, so the claim need not match on them.
        4 | 8 => Selector::Has(format!("group{count}")),
        _ => Set::hosts_without_matching(set(count)),
    }
}

fn needs_group(name: &str, count: u32) -> bool {
    count == 2 && ["google", "xla", "7x"].contains(&name)
}
