//! Decides for each waiting job whether it goes now, and to which hardware. Nothing here calls the
//! cluster.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use polydra_api::classes::Spec;
use polydra_api::placement::{JOB_SIZE, Placement};
use tokio::time::Instant;

use super::demand::Shape;
use super::fit::{Fit, Group, Obstacle, fabric_to_grow, fit, groups};
use super::job::{Job, Member, State};
use super::jobs::Jobs;
use super::owner::JobKey;
use super::room::{Promises, Room};
use super::survey::{Offer, Surveys, World};
use super::turns::{Turn, admissible};
use super::wording::{count, name, reason};

/// How long after its last new pod a job counts as complete, if it may have more.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a new job waits to see whether other pods really take the hardware that it prefers.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long room is kept for a pod. One that cannot start must not keep devices idle for ever.
pub const PROMISE: Duration = Duration::from_secs(120);

pub enum Decision {
    /// These pods, by UID, go now.
    Place { placement: Placement, pods: Vec<(String, Rc<Offer>)> },
    /// The job waits for room, or for its other pods.
    Wait { message: String, wanted: Wanted },
    /// Someone must change the job or its class.
    Refuse(String),
    /// It is too early to say, until this time or until something changes.
    Later(Instant),
}

/// Which new nodes would give a waiting job its room.
pub enum Wanted {
    Nothing,
    /// The class has no node yet, so any would be a start.
    AnyOfClass,
    /// Nodes of this hardware, and in this fabric if the job needs one.
    Nodes(Rc<Offer>, Option<String>),
}

/// Jobs that are partly placed come first, so that no two of them keep each other incomplete. The
/// others follow in their turns, and one that does not fit holds up none.
pub fn plan(
    jobs: &Jobs,
    turns: Vec<Turn>,
    world: &World,
    now: Instant,
) -> Vec<(Rc<JobKey>, Decision)> {
    if turns.is_empty() {
        return Vec::new();
    }
    let (begun, new): (Vec<_>, Vec<_>) =
        turns.into_iter().partition(|(_, job)| job.placements().next().is_some());
    let [promises, overdue] = Default::default();
    let mut planner = Planner { surveys: Surveys::new(world), promises, overdue, now };
    for member in jobs.unsettled_jobs().flat_map(|(_, job)| job.members.values()) {
        planner.promise_placed(member);
    }
    let mut decisions =
        Vec::from_iter(begun.into_iter().map(|(key, job)| (key.clone(), planner.decide(key, job))));
    let is_going = |(_, decision): &&(_, Decision)| matches!(decision, Decision::Place { .. });
    let going = BTreeSet::from_iter(decisions.iter().filter(is_going).map(|(key, _)| key.clone()));
    for (key, job) in jobs.unsettled_jobs().filter(|_| !new.is_empty()) {
        planner.promise_rest(job, going.contains(key));
    }
    decisions.extend(new.into_iter().map(|(key, job)| (key.clone(), planner.decide(key, job))));
    decisions
}

struct Planner<'a> {
    surveys: Surveys<'a>,
    promises: Promises,
    /// The room that begun jobs have lacked for longer than [`PROMISE`]. A job that starts whole
    /// may take it, since that job can finish. One that starts in stages may not, because the two
    /// could then wait for each other for ever.
    overdue: Promises,
    now: Instant,
}

impl Planner<'_> {
    fn room(&mut self, shape: &Rc<Shape>, placement: &Placement) -> Option<Rc<Room>> {
        self.surveys.offer(shape, &placement.hardware)?.room(placement.fabric.as_deref()).cloned()
    }

    /// A placed pod keeps its demand only until it has its devices.
    fn promise_placed(&mut self, member: &Member) {
        if let (State::Placed(placement, _), Some(demand)) = (&member.state, member.demand())
            && let Some(room) = self.room(&demand.shape, placement)
        {
            self.promises.add(&room, 1);
        }
    }

    /// Keeps new jobs from the room that a begun job needs for its other pods. If its gated pods
    /// are going now, they have their promise already.
    fn promise_rest(&mut self, job: &Job, is_going: bool) {
        let lacking = job.missing() + if is_going { 0 } else { job.gated().count() as u64 };
        let Some((placement, shape)) = job.placements().next().zip(job.shape.as_ref()) else {
            return;
        };
        let Some(room) = (lacking > 0).then(|| self.room(shape, placement)).flatten() else {
            return;
        };
        match job.members.values().any(|member| self.now < member.since + PROMISE) {
            true => self.promises.add(&room, lacking),
            false => self.overdue.add(&room, lacking),
        }
    }

    fn decide(&mut self, key: &JobKey, job: &Job) -> Decision {
        if let Some(time) = job.retry_at.filter(|time| self.now < *time) {
            return Decision::Later(time);
        }
        let class = match admissible(key, job, self.surveys.world) {
            Ok(class) => class,
            Err(cause) => return Decision::Refuse(cause),
        };
        match job.placements().next() {
            Some(placement) => self.follow(key, job, placement),
            None => self.choose(key, job, class),
        }
    }

    /// Places pods with their peers. Those that the job lacks to be whole go together or not at
    /// all, and any beyond them go as there is room.
    fn follow(&mut self, key: &JobKey, job: &Job, placement: &Placement) -> Decision {
        let (hardware, waiting) = (&placement.hardware, job.gated().count());
        let lacking = (placement.pods as usize).saturating_sub(job.placements().count());
        let mut obstacle = Obstacle::Full;
        for count in [waiting, lacking.clamp(1, waiting)] {
            let groups = groups(job.gated().take(count), 0);
            match fit((key, job), &groups, hardware, &mut self.surveys, &self.promises) {
                Ok(fit) => return self.place(&groups, fit, placement.clone()),
                Err(found) => obstacle = found,
            }
        }
        let newest = job.gated().map(|member| member.since).max().unwrap_or(self.now);
        let cause = match obstacle {
            Obstacle::Promised | Obstacle::NoHostNames(_) if self.now < newest + PATIENCE => {
                return Decision::Later(newest + PATIENCE);
            }
            Obstacle::NotForAll => "the class no longer offers this pod, or no node has".into(),
            ref obstacle => obstacle.to_string(),
        };
        let message = format!("the other pods of {key} run on {}, which {cause}", name(placement));
        if obstacle.is_lasting() {
            return Decision::Refuse(message);
        }
        let shape = job.gated().find_map(|member| Some(&member.demand()?.shape));
        let offer = shape.and_then(|shape| self.surveys.offer(shape, hardware));
        let offer = offer.filter(|_| obstacle.wants_nodes());
        let fabric = placement.fabric.clone();
        Decision::Wait {
            message,
            wanted: offer.map_or(Wanted::Nothing, |offer| Wanted::Nodes(offer, fabric)),
        }
    }

    /// Gives a job that has no running pod the first hardware with room for all of it.
    fn choose(&mut self, key: &JobKey, job: &Job, class: &Spec) -> Decision {
        let waiting = job.gated().count() as u64;
        let size = if key.id.is_one_pod() { Some(1) } else { job.size.map(u64::from) };
        let newest = job.gated().map(|member| member.since).max().unwrap_or(self.now);
        if size.is_none_or(|size| waiting < size) && self.now < newest + SETTLE {
            return Decision::Later(newest + SETTLE);
        }
        let pods = size.unwrap_or(0).max(waiting);
        // Room is kept for pods that an owner will create, but not for those that a pod announces.
        let is_stated = job
            .gated()
            .any(|member| member.demand().is_some_and(|demand| demand.job_size.is_some()));
        if is_stated && waiting + (job.succeeded_on(key).count() as u64) < pods {
            let message = format!("{key} waits until all {} of its {JOB_SIZE} exist", count(pods));
            return Decision::Wait { message, wanted: Wanted::Nothing };
        }
        let promises = match pods > waiting {
            true => self.promises.with(&self.overdue),
            false => self.promises.clone(),
        };
        let groups = groups(job.gated(), pods - waiting);
        let offers = groups.first().map(|group| self.surveys.offers(&group.shape));
        let earlier = job.succeeded_on(key).next();
        let (mut obstacles, mut has_hope, mut wanted) = (Vec::new(), false, Wanted::Nothing);
        for offer in offers.iter().flat_map(|offers| offers.iter()) {
            let hardware = &offer.hardware;
            if earlier.is_some_and(|earlier| earlier != hardware) {
                continue;
            }
            match fit((key, job), &groups, hardware, &mut self.surveys, &promises) {
                Ok(fit) => {
                    let (hardware, fabric) = (hardware.clone(), fit.fabric.clone());
                    let pods = pods.try_into().unwrap_or(u32::MAX);
                    let mut placement = Placement { hardware, fabric, pods, reason: String::new() };
                    placement.reason = reason(key, class, &placement, earlier, &obstacles);
                    return self.place(&groups, fit, placement);
                }
                Err(Obstacle::Promised) if self.now < newest + PATIENCE => {
                    return Decision::Later(newest + PATIENCE);
                }
                Err(obstacle) => {
                    has_hope |= !obstacle.is_lasting();
                    if matches!(wanted, Wanted::Nothing) && obstacle.wants_nodes() {
                        wanted = Wanted::Nodes(offer.clone(), fabric_to_grow(key, &groups, offer));
                    }
                    obstacles.push(format!("{hardware} {obstacle}"));
                }
            }
        }
        let needs = format!("{key} needs room for {} in the class {}", count(pods), key.class);
        let bound = earlier.map(|hardware| format!(", on {hardware} like its earlier pods"));
        let needs = needs + &bound.unwrap_or_default();
        if obstacles.is_empty() {
            let message = format!("{needs}, and no node has a device of the class that suits it");
            return Decision::Wait { message, wanted: Wanted::AnyOfClass };
        }
        let message = format!("{needs}: {}", obstacles.join("; "));
        if has_hope { Decision::Wait { message, wanted } } else { Decision::Refuse(message) }
    }

    fn place(&mut self, groups: &[Group], fit: Fit, placement: Placement) -> Decision {
        let mut pods = Vec::new();
        for (group, fit) in groups.iter().zip(fit.groups) {
            self.promises.add(&fit.room, group.size());
            let going = group.pods.iter().filter(|_| fit.goes_now);
            pods.extend(going.map(|(member, _)| (member.pod.uid.clone(), fit.offer.clone())));
        }
        Decision::Place { placement, pods }
    }
}
