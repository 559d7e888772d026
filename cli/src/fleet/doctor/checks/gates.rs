//! The feature gates that are off, what that costs, and how to turn each on safely.

use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};
use crate::fleet::doctor::probes::{Gate, GateState, Gates};

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, Gates(states)) = (Check::new("gates"), &facts.gates);
    let on = states.iter().filter(|(_, state)| matches!(state, GateState::On));
    let on = Vec::from_iter(on.map(|(gate, _)| gate.name));
    if !on.is_empty() {
        check.add(Status::Ok, format!("the API server has on {}", on.join(", ")), "");
    }
    let mut forbidden = Vec::new();
    for (gate @ Gate { name, loss, .. }, state) in states {
        match state {
            GateState::On => {}
            GateState::Off => {
                check.add(Status::Info, format!("{name} is off, so {loss}"), fix(gate, facts));
            }
            GateState::Forbidden => forbidden.push(name),
            GateState::Unknown(error) => check.add(
                Status::Unknown,
                format!("the dry run for {name} failed: {error}"),
                "look for the gate in kubectl get --raw /metrics, under kubernetes_feature_enabled",
            ),
        }
    }
    check.add_for(
        forbidden,
        Status::Unknown,
        "you may not make the dry runs that show these gates",
        "run this as someone who may create resourceslices, resourceclaims and deviceclasses; \
         nothing is stored",
    );
    check.findings
}

/// A gate is never advised on a release whose scheduler it would expose to a crash.
fn fix(Gate { name, since, crash, .. }: &Gate, facts: &Facts) -> String {
    let turn_on = format!(
        "set --feature-gates={name}=true on the API server, scheduler, controller manager and \
         kubelets"
    );
    let upgrade = "upgrade to 1.36.2 or later, which has it on";
    match crash {
        Some(crash) if facts.scheduler_has(*crash) => format!(
            "{upgrade}; leave it off until then, since with it one claim can crash this release's \
             scheduler"
        ),
        _ if facts.minor_version() >= *since => turn_on,
        Some(_) => upgrade.into(),
        None => format!("upgrade to 1.{since} or later, and {turn_on}"),
    }
}
