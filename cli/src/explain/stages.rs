//! What an AcceleratorClass says of a DeviceClass that is missing, empty or closed to a namespace.

use polydra_api::classes::{Check, Implementation, Stage, Variant};

use super::fit::Scene;
use super::nearest::{Change, places};
use super::need::{Compiler, Need};
use super::report::{Cause, Report};
use super::survey::Survey;

/// The implementation that a `CLASS.impl.NAME` is.
fn implementation<'a>(survey: &'a Survey, device_class: &str) -> Option<&'a Implementation> {
    let (class, Variant::Implementation(name)) = Variant::parse(device_class)? else { return None };
    survey.accelerator_classes.get(class)?.implementations.iter().find(|own| own.name == name)
}

/// Why the admission policy will refuse to allocate it, whatever is free.
pub fn refusal(survey: &Survey, device_class: &str, namespace: &str) -> Option<String> {
    let own = implementation(survey, device_class)?;
    (own.stage == Stage::Canary && !own.namespaces.iter().any(|listed| listed == namespace))
        .then(|| format!("{device_class} is a canary that does not list namespace {namespace}"))
}

pub fn retired(survey: &Survey, device_class: &str) -> Option<String> {
    let is_retired = implementation(survey, device_class)?.stage == Stage::Retired;
    is_retired.then(|| format!("{device_class} is retired, and selects no device"))
}

pub fn missing(survey: &Survey, device_class: &str) -> String {
    let parent = Variant::parse(device_class).map(|own| own.0);
    let hint = match parent.filter(|class| survey.accelerator_classes.contains_key(*class)) {
        Some(class) => format!("see kubectl describe acceleratorclass {class}"),
        None => "see kubectl get deviceclasses".into(),
    };
    format!("there is no DeviceClass {device_class}; {hint}")
}

/// Finds the canaries that would meet a request for their class. Returns those that it may use.
pub fn canaries(
    survey: &Survey,
    scene: &Scene,
    compiler: &mut Compiler,
    needs: &[Need],
    report: &mut Report,
) -> Vec<Change> {
    let mut open = Vec::new();
    for (place, _, ask) in places(needs) {
        let Some((class, variant)) = Variant::parse(&ask.class) else { continue };
        let spec = survey.accelerator_classes.get(class);
        let is_meant = |own: &&Implementation| match variant {
            Variant::Whole => true,
            Variant::Runtime(runtime) => own.runtime.as_deref().is_none_or(|own| own == runtime),
            Variant::Implementation(_) => false,
        };
        let all = spec.iter().flat_map(|spec| &spec.implementations);
        for canary in all.filter(|own| own.stage == Stage::Canary).filter(is_meant) {
            let name = Variant::Implementation(&canary.name).name(class);
            let Some(mut selectors) = compiler.class(&name) else { continue };
            if let Variant::Runtime(runtime) = variant {
                let check = Check::Is("runtime", runtime.into());
                selectors.push(compiler.judge.clauses(&check.cel()));
            }
            let text = format!("ask for the canary {name}");
            let change = Change::of(needs, place, text, |ask| ask.of_class = selectors);
            if change.check(scene).is_none() {
                continue;
            }
            let way = match canary.namespaces.contains(&report.namespace) {
                true => format!("this namespace may ask for it as {name}"),
                false => format!("it does not list namespace {}", report.namespace),
            };
            let (canary_name, asked) = (&canary.name, &ask.class);
            let message = format!(
                "{canary_name} would fit, but is a canary, which {asked} leaves out; {way}"
            );
            report.find(Cause::Canary, message);
            open.extend(canary.namespaces.contains(&report.namespace).then_some(change));
        }
    }
    open
}
