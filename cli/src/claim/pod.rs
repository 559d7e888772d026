//! What a pod needs in order to use a plan's claim.

use anyhow::{Result, anyhow};
use polydra_families::Families;
use polydra_model::DRIVER;
use serde_json::Value as Json;

use super::host::parse_amount;
use super::plan::Plan;
use super::template::NAME;
use crate::manifest::nodes::NODE_SELECTOR_TERMS;
use crate::manifest::{ContainerIndex, use_claim};
use crate::yaml::{Diagnostic, Value};

/// The keys that lead to the pod spec in a Pod or a workload, or `None` for any other object.
pub fn spec_path(object: &Json) -> Option<&'static [&'static str]> {
    let paths: [&[&str]; 3] = [
        &["spec"],
        &["spec", "template", "spec"],
        &["spec", "jobTemplate", "spec", "template", "spec"],
    ];
    paths
        .into_iter()
        .find(|keys| object.pointer(&format!("/{}/containers", keys.join("/"))).is_some())
}

/// Does what [`add_claim`] does for a pod spec in JSON, and for the container of this name or the
/// only one. Returns the name of the container that got the devices.
pub fn attach(
    spec: &mut Json,
    container: Option<&str>,
    plan: &Plan,
    template: &str,
) -> Result<String> {
    let mut edited = Value::from(&*spec);
    let container = choose(&edited, container).map_err(|error| anyhow!(error.text))?;
    add_claim(&mut edited, container, plan, template).map_err(|error| anyhow!(error.text))?;
    *spec = Json::from(&edited);
    Ok(container.name(&edited).into())
}

/// Adds the claim to a pod spec, and raises the container's requests to what its devices need.
pub fn add_claim(
    spec: &mut Value,
    container: ContainerIndex,
    plan: &Plan,
    template: &str,
) -> Result<(), Diagnostic> {
    let mut claims = spec.items_of("resourceClaims").iter();
    if let Some(claim) = claims.find(|claim| claim.text_of("name") == Some(NAME)) {
        let text = format!("it already has a claim named {NAME}; start from a manifest without it");
        return Err(Diagnostic::at(claim.offset, text));
    }
    use_claim(spec, NAME, template, &[container])?;
    if plan.is_whole_node {
        require_node_size(spec, plan.request.count)?;
    }
    let container = container.get_mut(spec)?;
    for (resource, needed) in &plan.host {
        let written = |section| {
            let value = container.at(&["resources", section, resource]);
            let Some((value, text)) = value.zip(value.and_then(Value::text)) else {
                return Ok(None);
            };
            let error = |text| Diagnostic::at(value.offset, text);
            let amount = parse_amount(text)
                .map_err(|cause| error(format!("resources.{section}.{resource}: {cause}")))?;
            if section == "limits" && needed.value() > amount.value() {
                return Err(error(format!(
                    "its {resource} limit of {amount} is below the {needed} that its devices need"
                )));
            }
            Ok(Some(amount))
        };
        let (request, limit) = (written("requests")?, written("limits")?);
        // Kubernetes takes a missing request to be as large as the limit.
        if request.or(limit).is_none_or(|asked| needed.value() > asked.value()) {
            container.set(&["resources", "requests", resource], &*needed.to_string())?;
        }
    }
    Ok(())
}

/// The main container of this name, or the only one.
pub fn choose(spec: &Value, name: Option<&str>) -> Result<ContainerIndex, Diagnostic> {
    let all = ContainerIndex::all(spec).map(|(container, _)| container);
    let all: Vec<_> = all.filter(|container| container.list == "containers").collect();
    let chosen = match (name, all.as_slice()) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(name), all) => all.iter().find(|container| container.name(spec) == name),
    };
    chosen.copied().ok_or_else(|| {
        let names = Vec::from_iter(all.iter().map(|container| container.name(spec))).join(", ");
        let text = format!("choose one of its containers [{names}] with --container");
        Diagnostic::at(spec.get("containers").unwrap_or(spec).offset, text)
    })
}

/// Keeps the pod to nodes that have exactly `count` devices of a family, because a claim for `All`
/// takes however many the node has.
fn require_node_size(spec: &mut Value, count: u32) -> Result<(), Diagnostic> {
    let terms = spec.make(&NODE_SELECTOR_TERMS)?;
    let mut existing = terms.items_mut().map(std::mem::take).unwrap_or_default();
    if existing.is_empty() {
        existing.push(Value::map([]));
    }
    for family in Families::new(&Default::default()).iter() {
        let size = Value::map([
            ("key", format!("{DRIVER}/count.{}", family.name()).as_str().into()),
            ("operator", "In".into()),
            ("values", Value::list([count.to_string().as_str().into()])),
        ]);
        for mut term in existing.clone() {
            term.push(&["matchExpressions"], size.clone())?;
            spec.push(&NODE_SELECTOR_TERMS, term)?;
        }
    }
    Ok(())
}
