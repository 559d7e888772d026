//! Adds a plan's claim to one object.

use std::collections::BTreeSet;

use polydra_api::placement::{IMPLEMENTATION, MARKER_TEMPLATE, Request, WIRING};

use super::target::{self, Limit, Target};
use crate::claim::args::Args;
use crate::claim::plan::Plan;
use crate::claim::pod::add_claim;
use crate::claim::template::NAME;
use crate::manifest::{Devices, Pod, gate, keep_informed, leftovers, nodes, refuse_choices};
use crate::yaml::{Diagnostic, Notes, Value};

pub struct Editor<'a> {
    args: &'a Args,
    plan: &'a Plan,
    /// The template's name, or `None` if the controller makes the claims.
    template: Option<&'a str>,
    file_has_limits: bool,
    /// The namespaces that have the template by now.
    namespaces: BTreeSet<Option<String>>,
}

impl<'a> Editor<'a> {
    pub fn new(
        args: &'a Args,
        plan: &'a Plan,
        template: Option<&'a str>,
        file_has_limits: bool,
    ) -> Self {
        Self { args, plan, template, file_has_limits, namespaces: BTreeSet::new() }
    }

    /// Returns the templates that must go before the object.
    pub fn edit(&mut self, object: &mut Value, kind: &str, notes: &mut Notes) -> Vec<Value> {
        // Unless the user has chosen the pods, the claim would go to the wrong ones.
        let severity =
            if self.args.role.is_empty() { &mut notes.errors } else { &mut notes.warnings };
        severity.extend(leftovers::outside_pods(object, kind));
        self.try_edit(object, kind, &mut notes.warnings).unwrap_or_else(|error| {
            notes.errors.push(error);
            Vec::new()
        })
    }

    fn try_edit(
        &mut self,
        object: &mut Value,
        kind: &str,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Value>, Diagnostic> {
        let pods = Pod::all(object, kind);
        if pods.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(namespace) = &self.args.namespace
            && !pods.iter().all(Pod::is_cluster_scoped)
        {
            object.set(&["metadata", "namespace"], namespace.as_str())?;
        }
        let targets = target::find(object, kind, self.args, self.file_has_limits)?;
        if targets.is_empty() && self.args.role.is_empty() {
            let text = "this gets no devices, because only other pods of the file ask for any; \
                        --role chooses the pods";
            warnings.push(Diagnostic::at(object.get("kind").unwrap_or(object).offset, text));
        }
        let mut templates = Vec::new();
        for target in &targets {
            self.add(object, target, warnings)?;
            let namespace = &target.pod.namespace;
            if let Some(name) = self.template
                && self.namespaces.insert(namespace.clone())
            {
                templates.push(Value::from(&self.plan.template(name, namespace.as_deref())));
            }
        }
        for pod in Pod::all(object, kind) {
            warnings.extend(Limit::all(pod.spec(object)).into_iter().map(|limit| {
                let text = format!("{} stays, because --role leaves this pod out", limit.resource);
                Diagnostic::at(limit.offset, text)
            }));
        }
        Ok(templates)
    }

    fn add(
        &self,
        object: &mut Value,
        target: &Target,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let Target { pod, container, limit, earlier } = target;
        let request = &self.plan.request;
        pod.check(object, warnings)?;
        let offer = limit.as_ref().and_then(Limit::offer);
        offer.map_or(Ok(()), |offer| refuse_choices(object, pod, offer))?;
        let offset = match limit {
            Some(limit) => limit.offset,
            None => container.get(pod.spec(object)).and_then(|container| container.offset),
        };
        let (count, is_placed) = (request.count, self.template.is_none());
        if !is_placed {
            refuse_settings(object, pod, request)?;
        }
        let devices = Devices { container: *container, count, offer, is_placed, offset };
        keep_informed(object, pod, &devices, warnings)?;

        let spec = object.make(&pod.path)?;
        let claims = container.get(spec).and_then(|written| written.at(&["resources", "claims"]));
        warnings.extend(claims.filter(|claims| !claims.items().is_empty()).map(|claims| {
            Diagnostic::at(
                claims.offset,
                "these claims stay, so the container gets their devices too",
            )
        }));
        add_claim(spec, *container, self.plan, self.template.unwrap_or(MARKER_TEMPLATE))?;
        for old in limit.iter().chain(earlier) {
            let (claims, claim) = (["resources", "claims"], Value::map([("name", NAME.into())]));
            let user = old.container.get_mut(spec)?;
            if !user.at(&claims).is_some_and(|claims| claims.items().contains(&claim)) {
                user.push(&claims, claim)?;
            }
            old.container.remove(spec, &old.resource)?;
            if old.count != Some(count) {
                let text = format!("{}: the claim that replaces this is for {count}", old.resource);
                warnings.push(Diagnostic::at(old.offset, text));
            }
            // The controller adds the tolerations of the hardware that it chooses.
            if !is_placed && old.offer().is_some() {
                nodes::tolerate(spec, &old.resource)?;
            }
        }
        warnings.extend(nodes::labels_that_narrow_a_class(spec));
        if is_placed { gate(object, pod, NAME, request) } else { Ok(()) }
    }
}

/// Refuses a pod whose own settings a template would ignore, since only the controller reads them.
fn refuse_settings(object: &Value, pod: &Pod, request: &Request) -> Result<(), Diagnostic> {
    for (key, flag, is_given) in [
        (IMPLEMENTATION, "--implementation", request.limits.implementation.is_some()),
        (WIRING, "--wiring", request.wiring.is_some()),
    ] {
        if let Some(value) = pod.setting(object, key).filter(|_| !is_given) {
            let text = format!("{key} does not apply to a template; give {flag}");
            return Err(Diagnostic::at(value.offset, text));
        }
    }
    Ok(())
}
