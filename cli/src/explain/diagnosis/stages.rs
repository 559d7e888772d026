//! What an AcceleratorClass says of a DeviceClass that is missing, empty or closed to a namespace.

use polydra_api::classes::{Check, Implementation, Stage, Variant};

use super::nearest::{Change, located};
use crate::explain::allocator::{Allocator, Claim, Compiler, MissingClass};
use crate::explain::input::ClusterState;
use crate::explain::report::{Cause, Report};

/// The implementation behind a DeviceClass named `CLASS.impl.NAME`.
fn implementation<'a>(cluster: &'a ClusterState, device_class: &str) -> Option<&'a Implementation> {
    let (class, Variant::Implementation(name)) = Variant::parse(device_class)? else { return None };
    let implementations = &cluster.accelerator_classes.get(class)?.implementations;
    implementations.iter().find(|implementation| implementation.name == name)
}

/// Says so if the DeviceClass is a canary that does not list the namespace. The admission policy
/// then refuses to allocate it, whatever is free.
pub fn explain_closed(
    cluster: &ClusterState,
    device_class: &str,
    namespace: &str,
) -> Option<String> {
    let Implementation { stage, namespaces, .. } = implementation(cluster, device_class)?;
    (*stage == Stage::Canary && !namespaces.iter().any(|listed| listed == namespace))
        .then(|| format!("{device_class} is a canary that does not list namespace {namespace}"))
}

/// Says so if the DeviceClass is that of a retired implementation.
pub fn explain_retired(cluster: &ClusterState, device_class: &str) -> Option<String> {
    let is_retired = implementation(cluster, device_class)?.stage == Stage::Retired;
    is_retired.then(|| format!("{device_class} is retired, and selects no device"))
}

/// Names the missing class, and the command that shows which classes there are.
pub fn explain_missing(cluster: &ClusterState, missing: &MissingClass) -> String {
    let MissingClass(device_class) = missing;
    match Variant::parse(device_class) {
        Some((class, _)) if cluster.accelerator_classes.contains_key(class) => {
            format!("{missing}; see kubectl describe acceleratorclass {class}")
        }
        _ => format!("{missing}; see kubectl get deviceclasses"),
    }
}

/// Adds a finding for each canary that would meet a request for its class. Returns the changes to
/// those that this namespace may use.
pub fn canaries(
    cluster: &ClusterState,
    allocator: &Allocator,
    compiler: &mut Compiler,
    claims: &[Claim],
    report: &mut Report,
) -> Vec<Change> {
    let mut usable = Vec::new();
    for located in located(claims) {
        let asked = &located.request.class;
        let Some((class, variant)) = Variant::parse(asked) else { continue };
        let Some(spec) = cluster.accelerator_classes.get(class) else { continue };
        for canary in spec.implementations.iter().filter(|canary| is_canary_of(variant, canary)) {
            let name = Variant::Implementation(&canary.name).name(class);
            let Ok(mut selectors) = compiler.class(&name) else { continue };
            if let Variant::Runtime(runtime) = variant {
                let check = Check::Is("runtime", runtime.into());
                selectors.push(compiler.evaluator.clauses(&check.cel()));
            }
            let text = format!("ask for the canary {name}");
            let change = located.change(text, |request| request.class_selectors = selectors);
            if change.check(allocator).is_none() {
                continue;
            }
            let access = if canary.namespaces.contains(&report.namespace) {
                usable.push(change);
                format!("this namespace may ask for it as {name}")
            } else {
                format!("it does not list namespace {}", report.namespace)
            };
            let canary = &canary.name;
            report.add(
                Cause::Canary,
                format!("{canary} would fit, but is a canary, which {asked} leaves out; {access}"),
            );
        }
    }
    usable
}

/// Whether the implementation is a canary that the variant would include once it is promoted.
fn is_canary_of(variant: Variant, implementation: &Implementation) -> bool {
    implementation.stage == Stage::Canary
        && match variant {
            Variant::Whole => true,
            Variant::Runtime(wanted) => {
                implementation.runtime.as_deref().is_none_or(|runtime| runtime == wanted)
            }
            Variant::Implementation(_) => false,
        }
}
