//! Explains a pod that waits for the controller to choose its job's hardware.

use polydra_api::placement::{GATE, REFUSED_REASON, WAITING_REASON};

use super::input::Subject;
use super::report::{Cause, Report};

/// Returns false if the pod does not have our gate. If it has, its claims say nothing yet, and the
/// controller's latest event has the answer.
pub fn explain(subject: &Subject, report: &mut Report) -> bool {
    if !subject.gates().any(|gate| gate == GATE) {
        return false;
    }
    let verdict = subject.events.iter().rev().find_map(|event| {
        let message = event.message.clone()?;
        let cause = match event.reason.as_deref()? {
            WAITING_REASON => Cause::WaitingForRoom,
            REFUSED_REASON => Cause::of_refusal(&message).unwrap_or(Cause::CannotPlace),
            _ => return None,
        };
        Some((cause, message))
    });
    match verdict {
        _ if subject.gates().count() > 1 => {
            report.notes.push("its job is placed once it has no gate but Polydra's".into());
        }
        Some((cause, message)) => {
            // A quota refuses claims whether or not there are devices for them.
            report.fits = (cause != Cause::Quota).then_some(false);
            report.add(cause, message);
        }
        None => report.add(
            Cause::Gated,
            "it waits for the Polydra controller to choose its job's hardware; if that takes more \
             than a few seconds, the controller is not running",
        ),
    }
    true
}
