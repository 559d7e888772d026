//! Gaudi's names and rules, for the chart and the commands.

use super::models::NAME;
use super::vendor::RESOURCE;
use crate::catalog::{Catalog, Conversion, ResourceRule};

pub const ROCE: &str = "roce";

pub const CATALOG: Catalog = Catalog {
    vendors: &["intel"],
    runtimes: &["synapse"],
    links: &[ROCE],
    class_resources: &[RESOURCE],
    resource_pattern: Some("habana[.]ai/"),
    label_pattern: Some("habana[.]ai/"),
    conversion: Conversion {
        resource,
        domains: &["habana.ai"],
        label_prefixes: &["habana.ai/"],
        ..Conversion::NONE
    },
    ..Catalog::new(NAME)
};

/// Any cards work together, but a container's variables describe the cards of one claim.
fn resource(name: &str) -> Option<Result<ResourceRule, &'static str>> {
    let rule = ResourceRule { needs_whole_claim: true, ..ResourceRule::loose("intel.polydra.dev") };
    (name == RESOURCE).then_some(Ok(rule))
}
