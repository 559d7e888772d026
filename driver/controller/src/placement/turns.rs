//! Which jobs a pass looks at, and in which order.

use std::cmp::Reverse;
use std::rc::Rc;

use polydra_api::classes::{Spec, Stage};

use super::demand::Shape;
use super::fit::groups;
use super::job::Job;
use super::jobs::Jobs;
use super::owner::JobKey;
use super::survey::World;

/// The most shapes that the waiting pods of one job may have.
const MAX_SHAPES: usize = 16;
/// Each shape costs a look at every node, and a pass holds up the controller's one thread. So a
/// pass takes on only as many shapes as make this many looks.
const LOOKS_IN_A_PASS: usize = 100_000;

pub type Turn<'a> = (&'a Rc<JobKey>, &'a Job);

/// The jobs to decide now, by priority and then from the oldest, and whether any was left out. If
/// they have too many shapes, those that have gone longest without a decision get this pass.
pub fn turns(jobs: &Jobs, nodes: usize) -> (Vec<Turn<'_>>, bool) {
    let mut ready = Vec::from_iter(jobs.unsettled_jobs().filter(|(_, job)| {
        let is_read = job.gated().all(|member| member.demand.is_some());
        !job.is_busy && is_read && job.gated().next().is_some()
    }));
    ready.sort_by_key(|(_, job)| job.decided_at);
    let (budget, all) = ((LOOKS_IN_A_PASS / nodes.max(500)).max(MAX_SHAPES), ready.len());
    let mut shapes = Vec::<Rc<Shape>>::new();
    ready.retain(|(_, job)| {
        let groups = groups(job.gated(), 0);
        // A job with too many is refused without a look at any node.
        let wanted = groups.iter().map(|group| &group.shape).filter(|_| groups.len() <= MAX_SHAPES);
        let new = Vec::from_iter(wanted.filter(|shape| !shapes.contains(shape)).cloned());
        let has_turn = shapes.len() + new.len() <= budget;
        shapes.extend(new.into_iter().filter(|_| has_turn));
        has_turn
    });
    ready.sort_by_cached_key(|(_, job)| {
        let priority = job.gated().filter_map(|member| Some(member.demand()?.priority)).max();
        let ages = job.gated().map(|member| (member.created.clone(), member.since));
        (Reverse(priority), ages.min())
    });
    let is_any_left_out = ready.len() < all;
    (ready, is_any_left_out)
}

/// The job's class, or why no hardware at all could take the job.
pub fn admissible<'a>(key: &JobKey, job: &Job, world: &World<'a>) -> Result<&'a Spec, String> {
    for member in job.gated() {
        if let Some(Err(cause)) = &member.demand {
            return Err(format!("pod {} cannot be placed: {cause}", member.pod.name));
        }
    }
    if groups(job.gated(), 0).len() > MAX_SHAPES {
        return Err(format!(
            "{key} has more than {MAX_SHAPES} kinds of pod, by their requests and the nodes that \
             they may use"
        ));
    }
    let name = &key.class;
    let class = world.classes.get(name).map(|class| &class.spec).ok_or_else(|| {
        format!("there is no AcceleratorClass {name}; see kubectl get acceleratorclasses")
    })?;
    for wanted in job.gated().filter_map(|member| member.demand()?.shape.implementation()) {
        let Some(found) = class.implementation(wanted) else {
            return Err(format!("the class {name} has no implementation {wanted}"));
        };
        match found.stage {
            Stage::Retired => return Err(format!("{wanted} is retired in the class {name}")),
            Stage::Canary if !found.namespaces.contains(&key.namespace) => {
                return Err(format!("{wanted} is a canary in {name}, and not for this namespace"));
            }
            Stage::Canary | Stage::Validated => {}
        }
    }
    Ok(class)
}
