//! Decides for each waiting job whether it goes now, and to which hardware. Nothing here calls the
//! cluster.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use polydra_api::classes::{Preference, Spec, Stage};
use polydra_api::placement::{Hardware, Placement};
use tokio::time::Instant;

use super::demand::Shape;
use super::fit::{Fit, Group, Obstacle, fit, groups};
use super::jobs::{Job, Jobs, Member, State};
use super::owner::JobKey;
use super::room::Promises;
use super::survey::{Offer, Surveys, World};

/// How long after its last new pod a job counts as complete, if it may have more.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a new job waits to see whether other pods really take the hardware that it prefers.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long room is kept for a pod. One that cannot start must not keep devices idle for ever.
pub const PROMISE: Duration = Duration::from_secs(120);

pub enum Decision {
    /// These pods, by UID, go now. `expected` is the shape of those that have yet to be created.
    Place { placement: Placement, pods: Vec<(String, Rc<Offer>)>, expected: Option<Rc<Shape>> },
    /// The job waits for room. More nodes with any of these offers would give it that.
    Wait { message: String, offers: Vec<Rc<Offer>> },
    /// Someone must change the job or its class.
    Refuse(String),
    /// It is too early to say, until this time or until something changes.
    Later(Instant),
}

/// Jobs that are partly placed come first, so that no two of them keep each other incomplete. The
/// others follow from the oldest, and one that does not fit holds up none.
pub fn plan(jobs: &Jobs, world: &World, now: Instant) -> Vec<(Rc<JobKey>, Decision)> {
    let unsettled = || jobs.unsettled.iter().filter_map(|key| Some((key, jobs.by_key.get(key)?)));
    let mut ready = Vec::from_iter(unsettled().filter(|(_, job)| {
        let is_read = job.gated().all(|member| member.demand.is_some());
        !job.is_busy && is_read && job.gated().next().is_some()
    }));
    if ready.is_empty() {
        return Vec::new();
    }
    ready.sort_by_cached_key(|(_, job)| job.gated().map(|member| member.since).min());
    let (begun, new): (Vec<_>, Vec<_>) =
        ready.into_iter().partition(|(_, job)| job.placements().next().is_some());
    let mut planner = Planner { surveys: Surveys::new(world), promises: Promises::default(), now };
    let mut decisions = Vec::<(Rc<JobKey>, Decision)>::new();
    for member in unsettled().flat_map(|(_, job)| job.members.values()) {
        planner.promise_placed(member);
    }
    decisions.extend(begun.into_iter().map(|(key, job)| (key.clone(), planner.decide(key, job))));
    let is_going = |(_, decision): &&(_, Decision)| matches!(decision, Decision::Place { .. });
    let going = BTreeSet::from_iter(decisions.iter().filter(is_going).map(|(key, _)| key.clone()));
    for (key, job) in unsettled() {
        planner.promise_rest(job, going.contains(key));
    }
    decisions.extend(new.into_iter().map(|(key, job)| (key.clone(), planner.decide(key, job))));
    decisions
}

struct Planner<'a> {
    surveys: Surveys<'a>,
    promises: Promises,
    now: Instant,
}

impl Planner<'_> {
    fn promise(&mut self, shape: &Rc<Shape>, placement: &Placement, pods: u64) {
        let offer = self.surveys.offer(shape, &placement.hardware);
        if let Some(room) = offer.as_ref().and_then(|offer| offer.room(placement.fabric.as_deref()))
        {
            self.promises.add(room, pods);
        }
    }

    /// A placed pod keeps its demand only until it has its devices.
    fn promise_placed(&mut self, member: &Member) {
        if let (State::Placed(placement, _), Some(demand)) = (&member.state, member.demand()) {
            self.promise(&demand.shape, placement, 1);
        }
    }

    /// Keeps new jobs from the room that a begun job needs for its other pods. If its gated pods
    /// are going now, they have their promise already.
    fn promise_rest(&mut self, job: &Job, is_going: bool) {
        let (Some(placement), now) = (job.placements().next(), self.now) else { return };
        let peer = job.reserved.as_ref().map(|(shape, _)| shape);
        for member in job.gated().filter(|_| !is_going) {
            let shape = member.demand().map(|demand| &demand.shape).or(peer);
            if let Some(shape) = shape.filter(|_| now < member.since + PROMISE) {
                self.promise(shape, placement, 1);
            }
        }
        if let Some(shape) = peer {
            let missing = u64::from(placement.pods).saturating_sub(job.members.len() as u64);
            self.promise(shape, placement, missing);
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
            match fit(job, &groups, hardware, &mut self.surveys, &self.promises) {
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
        Decision::Wait { message, offers: Vec::from_iter(offer) }
    }

    /// Gives a job that has no running pod the first hardware with room for all of it.
    fn choose(&mut self, key: &JobKey, job: &Job, class: &Spec) -> Decision {
        let waiting = job.gated().count() as u64;
        let size = if key.is_one_pod() { Some(1) } else { job.size.map(u64::from) };
        let newest = job.gated().map(|member| member.since).max().unwrap_or(self.now);
        if size.is_none_or(|size| waiting < size) && self.now < newest + SETTLE {
            return Decision::Later(newest + SETTLE);
        }
        let pods = size.unwrap_or(0).max(waiting);
        let groups = groups(job.gated(), pods - waiting);
        let offers = groups.first().map(|group| self.surveys.offers(&group.shape));
        let earlier = earlier_hardware(job);
        let (mut obstacles, mut hopeful) = (Vec::new(), Vec::new());
        for offer in offers.iter().flat_map(|offers| offers.iter()) {
            let hardware = &offer.hardware;
            if earlier.is_some_and(|earlier| earlier != hardware) {
                continue;
            }
            match fit(job, &groups, hardware, &mut self.surveys, &self.promises) {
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
                    hopeful.extend((!obstacle.is_lasting()).then(|| offer.clone()));
                    obstacles.push(format!("{hardware} {obstacle}"));
                }
            }
        }
        let needs = format!("{key} needs room for {} in the class {}", count(pods), key.class);
        let bound = earlier.map(|hardware| format!(", on {hardware} like its earlier pods"));
        let needs = needs + &bound.unwrap_or_default();
        if obstacles.is_empty() {
            let message = format!("{needs}, and no node has a device of the class that suits it");
            return Decision::Wait { message, offers: hopeful };
        }
        let message = format!("{needs}: {}", obstacles.join("; "));
        match hopeful.is_empty() {
            true => Decision::Refuse(message),
            false => Decision::Wait { message, offers: hopeful },
        }
    }

    fn place(&mut self, groups: &[Group], fit: Fit, placement: Placement) -> Decision {
        let mut pods = Vec::new();
        for (group, fit) in groups.iter().zip(fit.groups) {
            self.promises.add(&fit.room, group.size());
            let going = group.pods.iter().filter(|_| fit.goes_now);
            pods.extend(going.map(|(member, _)| (member.pod.uid.clone(), fit.offer.clone())));
        }
        let expected = groups.first().map(|group| group.shape.clone());
        Decision::Place { placement, pods, expected }
    }
}

/// The job's class, or why no hardware at all could take the job.
fn admissible<'a>(key: &JobKey, job: &Job, world: &World<'a>) -> Result<&'a Spec, String> {
    for member in job.gated() {
        if let Some(Err(cause)) = &member.demand {
            return Err(format!("pod {} cannot be placed: {cause}", member.pod.name));
        }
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

/// The hardware of the job's pods that have succeeded. Their results are part of the job's.
fn earlier_hardware(job: &Job) -> Option<&Hardware> {
    job.members.values().find_map(|member| match &member.state {
        State::Succeeded(placement) => Some(&placement.hardware),
        _ => None,
    })
}

fn reason(
    key: &JobKey,
    class: &Spec,
    placement: &Placement,
    earlier: Option<&Hardware>,
    passed_over: &[String],
) -> String {
    let is_by_price = class.prefer == Some(Preference::Price);
    let order = if is_by_price { "cheapest" } else { "first" };
    let why = match earlier {
        Some(_) => "which its earlier pods ran on".into(),
        None => {
            let pods = count(placement.pods.into());
            format!("the {order} hardware of the class {} that can take its {pods}", key.class)
        }
    };
    let sentence = format!("{key} gets {}, {why}", name(placement));
    [&[sentence], passed_over].concat().join("; ")
}

fn name(Placement { hardware, fabric, .. }: &Placement) -> String {
    match fabric.as_deref() {
        None | Some("") => hardware.to_string(),
        Some(fabric) => format!("{hardware} in the fabric {fabric}"),
    }
}

fn count(pods: u64) -> String {
    format!("{pods} pod{}", if pods == 1 { "" } else { "s" })
}
