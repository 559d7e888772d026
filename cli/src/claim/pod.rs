//! What a pod needs in order to use a plan's template.

use anyhow::{Context, Result, bail, ensure};
use polydra_families::Families;
use polydra_model::DRIVER;
use serde_json::{Value, json};

use super::plan::{Plan, parse_amount};
use super::template::NAME;
use crate::json::{as_text, field, items, list, text};

const NODE_SELECTOR_TERMS: [&str; 4] = [
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

/// The keys that lead to the pod spec in a Pod or a workload, or `None` for any other object.
pub fn spec_path(object: &Value) -> Option<&'static [&'static str]> {
    let paths: [&[&str]; 3] = [
        &["spec"],
        &["spec", "template", "spec"],
        &["spec", "jobTemplate", "spec", "template", "spec"],
    ];
    paths
        .into_iter()
        .find(|keys| object.pointer(&format!("/{}/containers", keys.join("/"))).is_some())
}

/// Adds the claim to a pod spec, and raises the container's requests to what its devices need.
/// Returns the name of the container that got the devices.
pub fn attach(
    spec: &mut Value,
    container: Option<&str>,
    plan: &Plan,
    template: &str,
) -> Result<String> {
    let claims = list(spec, &["resourceClaims"])?;
    ensure!(
        claims.iter().all(|claim| text(claim, "/name") != NAME),
        "it already has a claim named {NAME}; start from the manifest without it"
    );
    claims.push(json!({"name": NAME, "resourceClaimTemplateName": template}));
    if plan.is_whole_node {
        require_node_size(spec, plan.request.count)?;
    }
    let container = choose(list(spec, &["containers"])?, container)?;
    list(container, &["resources", "claims"])?.push(json!({"name": NAME}));
    for (resource, needed) in &plan.host {
        let written = |section| {
            let amount = container.pointer(&format!("/resources/{section}/{resource}"));
            let amount = amount.map(|amount| parse_amount(&as_text(amount))).transpose();
            amount.with_context(|| format!("resources.{section}.{resource}"))
        };
        let (request, limit) = (written("requests")?, written("limits")?);
        if let Some(limit) = limit.as_ref().filter(|limit| needed.value() > limit.value()) {
            bail!("its {resource} limit of {limit} is below the {needed} that its devices need");
        }
        // Kubernetes takes a missing request to be as large as the limit.
        if request.or(limit).is_none_or(|asked| needed.value() > asked.value()) {
            *field(container, &["resources", "requests", resource])? = needed.to_string().into();
        }
    }
    Ok(text(container, "/name").into())
}

/// The container of this name, or the only one.
fn choose<'a>(containers: &'a mut [Value], name: Option<&str>) -> Result<&'a mut Value> {
    let names: Vec<_> = containers.iter().map(|container| text(container, "/name")).collect();
    let names = names.join(", ");
    match (name, containers) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(name), all) => all.iter_mut().find(|container| text(container, "/name") == name),
    }
    .with_context(|| format!("choose one of its containers [{names}] with --container"))
}

/// Keeps the pod to nodes that have exactly `count` devices of a family, because a claim for `All`
/// takes however many the node has.
fn require_node_size(spec: &mut Value, count: u32) -> Result<()> {
    let terms = list(spec, &NODE_SELECTOR_TERMS)?;
    let existing = if terms.is_empty() { vec![json!({})] } else { std::mem::take(terms) };
    for family in Families::new(&Default::default()).iter() {
        let key = format!("{DRIVER}/count.{}", family.name());
        let size = json!({"key": key, "operator": "In", "values": [count.to_string()]});
        for mut term in existing.clone() {
            let all = [items(&term, "/matchExpressions"), std::slice::from_ref(&size)].concat();
            *field(&mut term, &["matchExpressions"])? = all.into();
            terms.push(term);
        }
    }
    Ok(())
}
