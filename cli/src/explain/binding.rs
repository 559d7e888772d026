//! Explains a pod whose claims have their devices, and that the scheduler has not bound because a
//! device's binding conditions are not met.

use polydra_kubernetes::objects::Binding;
use polydra_model::DRIVER;

use super::input::Subject;
use super::report::{Cause, Report};

/// Returns whether any device holds the pod up.
pub fn explain(subject: &Subject, report: &mut Report) -> bool {
    let Some(pod) = &subject.pod else { return false };
    if subject.claims.iter().any(|claim| claim.allocated().is_none()) {
        return false;
    }
    let nominated = pod.status.as_ref().and_then(|status| status.nominated_node_name.as_deref());
    let mut is_agent_unaware = false;
    for claim in subject.claims.iter().filter_map(|claim| claim.allocated()) {
        for result in claim.results() {
            let (device, pool, is_ours) = (&result.device, &result.pool, result.driver == DRIVER);
            let task = if is_ours {
                format!("{pool} to make its partition {device}")
            } else {
                format!("{} to set up device {device} of {pool}", result.driver)
            };
            let message = match claim.status.binding_of(result) {
                Binding::Allowed => continue,
                Binding::Pending(Some(cause)) => format!("it waits for {task}: {cause}"),
                Binding::Pending(None) => {
                    is_agent_unaware |= is_ours && nominated != Some(pool.as_str());
                    format!("it waits for {task}")
                }
                Binding::Failed(cause) => format!(
                    "it waited in vain for {task}, so the scheduler will look for other devices: \
                     {cause}"
                ),
            };
            report.add(Cause::WaitingForDevice, message);
        }
    }
    if is_agent_unaware {
        let note = "its status.nominatedNodeName does not name that node, so the agent does not \
                    know of it; if the scheduler does not set that field, polydra-controller does \
                    within seconds, so check that it runs and read its log; without it, set the \
                    chart value env.POLYDRA_BINDING_CONDITIONS to false";
        report.notes.push(note.into());
    }
    report.has(Cause::WaitingForDevice)
}
