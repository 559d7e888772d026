//! Whether one kind of hardware can take all of a job's waiting pods.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

use polydra_api::placement::{Hardware, JOB_FABRIC, WIRING};
use polydra_families::catalog::JobRule;
use polydra_families::catalogs;

use super::demand::{Demand, Shape};
use super::job::{Job, Member};
use super::owner::JobKey;
use super::room::{Promises, Room};
use super::survey::{Offer, Surveys};

/// Waiting pods that have the same shape.
pub struct Group<'a> {
    pub shape: Rc<Shape>,
    pub pods: Vec<(&'a Member, Rc<Demand>)>,
    /// How many further pods the job has yet to create, and that are taken to be like these.
    pub expected: u64,
}

/// Where a job's pods fit.
pub struct Fit {
    /// `None` means any.
    pub fabric: Option<String>,
    /// One entry for each group, in the groups' order.
    pub groups: Vec<GroupFit>,
}

pub struct GroupFit {
    pub offer: Rc<Offer>,
    pub room: Rc<Room>,
    /// False if the group must wait for the job's larger pods, whose nodes it could take.
    pub goes_now: bool,
}

/// Why a kind of hardware cannot take a job. Each message continues the hardware's name.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("has no image, since {0}")]
    NoImage(String),
    #[error(
        "has no node with {0} devices that are connected and that their runtime accepts (if PCIe \
         will do, set {WIRING}: none)"
    )]
    NoSet(u64),
    #[error("does not suit all of the job's pods")]
    NotForAll,
    #[error(
        "needs each pod to know its peers, so all {0} pods must exist and have a hostname and a \
         subdomain"
    )]
    NoHostNames(u64),
    #[error("is on nodes that {0}")]
    Closed(String),
    #[error("has no slice of exactly {0} devices (if the pods work apart, set {JOB_FABRIC}: any)")]
    NoSlice(u64),
    #[error("has no fabric that is large enough (if the pods may be apart, set {JOB_FABRIC}: any)")]
    NoFabric,
    #[error("has too few free devices, or too little CPU or memory beside them")]
    Full,
    #[error("has its free devices promised to other pods")]
    Promised,
}

impl Obstacle {
    /// Whether the hardware has too few nodes.
    pub fn wants_nodes(&self) -> bool {
        matches!(self, Self::Full | Self::NoFabric | Self::NoSlice(_))
    }

    /// Whether more nodes of the hardware would not help.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::NoImage(_) | Self::NoSet(_) | Self::NotForAll | Self::NoHostNames(_))
    }
}

impl Group<'_> {
    pub fn size(&self) -> u64 {
        self.pods.len() as u64 + self.expected
    }
}

/// Sorts pods into groups, with the largest shape first.
pub fn groups<'a>(pods: impl Iterator<Item = &'a Member>, expected: u64) -> Vec<Group<'a>> {
    let mut groups = Vec::<Group>::new();
    for (member, demand) in pods.filter_map(|member| Some((member, member.demand()?.clone()))) {
        match groups.iter_mut().find(|group| group.shape == demand.shape) {
            Some(group) => group.pods.push((member, demand)),
            None => {
                let shape = demand.shape.clone();
                groups.push(Group { shape, pods: vec![(member, demand)], expected: 0 });
            }
        }
    }
    groups.sort_by_key(|group| Reverse(group.shape.devices()));
    groups.iter_mut().take(1).for_each(|largest| largest.expected = expected);
    groups
}

/// The rule of a runtime that takes all the hosts of a fabric as one machine.
pub fn job_rule(hardware: &Hardware) -> Option<&'static JobRule> {
    let mut rules = catalogs().iter().filter_map(|catalog| catalog.job.as_ref());
    rules.find(|rule| rule.runtime == hardware.runtime)
}

/// The DNS names of the job's pods, by rank. A shorter name comes first, so that 9 is before 10.
pub fn hosts(job: &Job) -> Vec<String> {
    let named = job.members.values().filter(|member| !member.host.is_empty());
    let sorted = BTreeSet::from_iter(named.map(|member| (member.host.len(), &member.host)));
    sorted.into_iter().map(|(_, host)| host.clone()).collect()
}

/// Finds room on one kind of hardware, and in the fabric of the job's placed pods if it has any.
pub fn fit(
    (key, job): (&JobKey, &Job),
    groups: &[Group],
    hardware: &Hardware,
    surveys: &mut Surveys,
    promises: &Promises,
) -> Result<Fit, Obstacle> {
    let mut offers = Vec::new();
    for group in groups {
        let offer = surveys.offer(&group.shape, hardware).ok_or(Obstacle::NotForAll)?;
        for image in group.pods.iter().flat_map(|(_, demand)| &demand.images) {
            image.on(&offer.sample).map_err(Obstacle::NoImage)?;
        }
        offer.wiring.ok_or(Obstacle::NoSet(group.shape.devices()))?;
        offers.push(offer);
    }
    for offer in offers.iter().filter(|offer| offer.fabrics.is_empty()) {
        offer.closed.clone().map(Obstacle::Closed).map_or(Ok(()), Err)?;
    }
    let fabrics = fabrics((key, job), groups, hardware, &offers)?;
    let first_fit = |promises: &Promises| {
        fabrics.iter().find_map(|fabric| fit_in(groups, &offers, fabric.as_deref(), promises))
    };
    first_fit(promises).ok_or_else(|| match first_fit(&Promises::default()) {
        Some(_) => Obstacle::Promised,
        None => Obstacle::Full,
    })
}

/// The fabrics that the job may use. The fullest comes first, which keeps others for large jobs.
fn fabrics(
    (key, job): (&JobKey, &Job),
    groups: &[Group],
    hardware: &Hardware,
    offers: &[Rc<Offer>],
) -> Result<Vec<Option<String>>, Obstacle> {
    let (rule, pods) = (job_rule(hardware), groups.iter().map(Group::size).sum::<u64>());
    let check_names = |pods: u64| match rule.is_none() || hosts(job).len() as u64 == pods {
        true => Ok(()),
        false => Err(Obstacle::NoHostNames(pods)),
    };
    if let Some(peers) = job.placements().next() {
        if peers.fabric.as_ref().is_some_and(|fabric| !fabric.is_empty()) {
            check_names(peers.pods.into())?;
        }
        return Ok(vec![peers.fabric.clone()]);
    }
    let mut demands = groups.iter().flat_map(|group| &group.pods);
    let devices = groups.iter().map(|group| group.size() * group.shape.devices()).sum::<u64>();
    // A job of one pod gets a fabric too, since it may grow. A slice cannot grow with it.
    let is_alone = key.id.is_one_pod() || (pods == 1 && rule.is_some());
    if is_alone || demands.any(|(_, demand)| demand.takes_any_fabric) {
        // One host of a larger slice would wait for the others for ever.
        return match rule {
            None => Ok(vec![None]),
            Some(_) if offers.iter().all(|offer| offer.fabrics.contains_key("")) => {
                Ok(vec![Some(String::new())])
            }
            Some(_) => Err(Obstacle::NoSlice(devices / pods)),
        };
    }
    let mut rooms = Vec::from_iter(offers.iter().take(1).flat_map(|offer| &offer.fabrics));
    if let Some(rule) = rule {
        let size = |room: &Room| (rule.fabric_size)(&room.topology).map(|size| size as u64);
        rooms.retain(|(name, room)| !name.is_empty() && size(room) == Some(devices));
        if rooms.is_empty() {
            return Err(Obstacle::NoSlice(devices));
        }
    }
    check_names(pods)?;
    let needed = groups.first().map_or(0, Group::size);
    let totals = || rooms.iter().map(|(_, room)| room.total);
    if totals().all(|total| total < needed) && totals().sum::<u64>() >= needed {
        return Err(Obstacle::NoFabric);
    }
    rooms.sort_by_key(|(_, room)| room.free);
    Ok(rooms.into_iter().map(|(name, _)| Some(name.clone())).collect())
}

/// The largest fabric, for a job that needs to be in one. An autoscaler that was not
/// told of it would find room for each pod in some fabric, and add no node.
pub fn fabric_to_grow(key: &JobKey, groups: &[Group], offer: &Offer) -> Option<String> {
    let mut demands = groups.iter().flat_map(|group| &group.pods);
    let is_apart = key.id.is_one_pod() || demands.any(|(_, demand)| demand.takes_any_fabric);
    let largest = offer.fabrics.iter().max_by_key(|(_, room)| room.total);
    largest.filter(|_| !is_apart).map(|(name, _)| name.clone())
}

fn fit_in(
    groups: &[Group],
    offers: &[Rc<Offer>],
    fabric: Option<&str>,
    promises: &Promises,
) -> Option<Fit> {
    let fits = offers.iter().map(|offer| {
        Some(GroupFit { offer: offer.clone(), room: offer.room(fabric)?.clone(), goes_now: false })
    });
    let mut fits = fits.collect::<Option<Vec<_>>>()?;
    // Of pods with as many devices, those that have fewer nodes to choose from go first.
    let mut in_turn = Vec::from_iter(fits.iter_mut().zip(groups));
    in_turn.sort_by_key(|(fit, _)| (Reverse(fit.room.devices), fit.room.total));
    let mut with_own = promises.clone();
    for (fit, group) in in_turn {
        if !promises.admit(&fit.room, group.size()) || !with_own.leave_room(&fit.room, group.size())
        {
            return None;
        }
        fit.goes_now = with_own.admit(&fit.room, group.size());
        with_own.add(&fit.room, group.size());
    }
    fits.iter()
        .any(|fit| fit.goes_now)
        .then(|| Fit { fabric: fabric.map(String::from), groups: fits })
}
