//! What a pod needs in order to use a plan's template.

use anyhow::{Context, Result, bail, ensure};
use polydra_families::Families;
use polydra_model::DRIVER;
use serde_json::{Value, json};

use super::Plan;
use super::quantity::Quantity;
use super::template::NAME;
use crate::files::{field, items, list, text};

const TERMS: [&str; 4] = [
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

/// Where an object has its pod's spec, if it has one.
pub fn place(object: &Value) -> Option<&'static [&'static str]> {
    let places: [&[&str]; 3] = [
        &["spec"],
        &["spec", "template", "spec"],
        &["spec", "jobTemplate", "spec", "template", "spec"],
    ];
    places
        .into_iter()
        .find(|keys| object.pointer(&format!("/{}/containers", keys.join("/"))).is_some())
}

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
        let own = |kind| {
            let amount = container.pointer(&format!("/resources/{kind}/{resource}"));
            let text = amount.map(|own| own.as_str().map_or_else(|| own.to_string(), Into::into));
            text.map(|text| Quantity::parse(&text).context(format!("resources.{kind}.{resource}")))
                .transpose()
        };
        let (request, limit) = (own("requests")?, own("limits")?);
        if let Some(limit) = limit.as_ref().filter(|limit| needed.exceeds(limit)) {
            bail!("its {resource} limit of {limit} is below the {needed} that its devices need");
        }
        // A missing request is as large as the limit.
        if request.or(limit).is_none_or(|own| needed.exceeds(&own)) {
            *field(container, &["resources", "requests", resource])? = needed.to_string().into();
        }
    }
    Ok(text(container, "/name").into())
}

fn choose<'a>(containers: &'a mut [Value], name: Option<&str>) -> Result<&'a mut Value> {
    let names: Vec<_> = containers.iter().map(|own| text(own, "/name")).collect();
    let names = names.join(", ");
    match (name, containers) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(name), all) => all.iter_mut().find(|own| text(own, "/name") == name),
    }
    .with_context(|| format!("choose one of its containers [{names}] with --container"))
}

/// `All` takes however many a node has, so the pod must keep to nodes that have the right number.
fn require_node_size(spec: &mut Value, count: u32) -> Result<()> {
    let terms = list(spec, &TERMS)?;
    let own = if terms.is_empty() { vec![json!({})] } else { std::mem::take(terms) };
    for family in Families::new(&Default::default()).iter() {
        let key = format!("{DRIVER}/count.{}", family.name());
        let size = json!({"key": key, "operator": "In", "values": [count.to_string()]});
        for mut term in own.clone() {
            let all = [items(&term, "/matchExpressions"), std::slice::from_ref(&size)].concat();
            *field(&mut term, &["matchExpressions"])? = all.into();
            terms.push(term);
        }
    }
    Ok(())
}
