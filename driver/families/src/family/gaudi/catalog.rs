//! Gaudi's names and rules, for the chart and the commands.

use super::models::NAME;
use super::vendor::RESOURCE;
use crate::catalog::{Catalog, Conversion, DraClass, ResourceRule, Selector};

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
        dra_class,
        ..Conversion::NONE
    },
    ..Catalog::new(NAME)
};

/// Any cards work together, but a container's variables describe the cards of one claim.
fn resource(name: &str) -> Option<Result<ResourceRule, &'static str>> {
    let rule = ResourceRule { needs_whole_claim: true, ..ResourceRule::LOOSE };
    (name == RESOURCE).then_some(Ok(rule))
}

fn dra_class(name: &str) -> Option<Result<DraClass, &'static str>> {
    let devices = Selector::equals("runtime", "synapse");
    let class = DraClass::new("gaudi.intel.com", "intel.polydra.dev", devices);
    (name == class.driver).then_some(Ok(class))
}
