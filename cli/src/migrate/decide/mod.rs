//! Decides the next step on one node. Nothing here calls the cluster or reads a clock.

pub mod affinity;
pub mod hand_back;
pub mod replicas;
pub mod step;
pub mod takeover;

use super::args::Target;
use super::goal::Goal;
use super::observed::view::View;
use step::Step;

/// The next step towards the goal. `has_restarted` says that this run has deleted a vendor's pod on
/// the node, which it does not try twice.
pub fn next(goal: &Goal, view: &View, has_restarted: bool) -> Step {
    if let Err(unavailable) = view.check_available() {
        return Step::Wait(format!("the node ({unavailable})"));
    }
    match goal.to {
        Target::Vendor => hand_back::next(goal, view, has_restarted),
        Target::Dra | Target::DevicePlugin => takeover::next(goal, view),
    }
}
