//! Divides a pod's devices of one resource into claims.
//!
//! The kubelet gives an ordinary init container's devices to the containers that start after it.
//! Here it gets their claims, so that the pod needs as many devices as before.

use std::collections::BTreeSet;
use std::ops::Range;

use super::demand::{Demand, Place};
use crate::convert::note::Note;

/// The devices that Kubernetes allocates to one claim at most.
const CLAIM_SIZE: u32 = 32;

pub struct Share {
    pub count: u32,
    pub containers: Vec<Place>,
    pub at: Option<usize>,
}

/// For devices that a container can take from several claims. They are laid in a row: first those
/// of the main containers, then the sidecars' from the last, then those that only init containers
/// need. Each container takes its part of the row, and a claim ends wherever a part does.
pub fn loose(demands: &[&Demand]) -> Vec<Share> {
    let lasting = || demands.iter().enumerate().filter(|(_, demand)| !demand.ends_first);
    let is_main = |(_, demand): &(usize, &&Demand)| demand.container.0 == "containers";
    let (mut parts, mut total) = (Vec::<(&Demand, Range<u32>)>::new(), 0);
    for (_, demand) in lasting().filter(is_main).chain(lasting().filter(|d| !is_main(d)).rev()) {
        parts.push((demand, total..total + demand.count));
        total += demand.count;
    }
    for (order, demand) in demands.iter().enumerate().filter(|(_, demand)| demand.ends_first) {
        let later = lasting().filter(|(other, _)| *other > order);
        let reused = later.map(|(_, later)| later.count).sum::<u32>().min(demand.count);
        parts.extend([(*demand, 0..reused), (*demand, total..total + demand.count - reused)]);
    }
    let cuts = parts.iter().map(|(_, part)| part);
    let cuts = cuts.flat_map(|part| part.clone().step_by(CLAIM_SIZE as usize).chain([part.end]));
    let cuts: BTreeSet<u32> = cuts.collect();
    let shares = cuts.iter().zip(cuts.iter().skip(1)).map(|(start, end)| {
        let users = || parts.iter().filter(|(_, part)| part.contains(start));
        Share {
            count: end - start,
            containers: users().map(|(demand, _)| demand.container).collect(),
            at: users().find_map(|(demand, _)| demand.at),
        }
    });
    shares.collect()
}

/// For devices that a container must get as one claim.
pub fn whole(demands: &[&Demand], warnings: &mut Vec<Note>) -> Result<Vec<Share>, Note> {
    let mut shares = Vec::<Share>::new();
    // From the last to start, so that every share so far is free while an init container runs.
    let mut only_init = true;
    for demand in demands.iter().rev() {
        let Demand { container, count, at, .. } = **demand;
        let name = &demand.offer.resource;
        if count > CLAIM_SIZE {
            return Err(Note::at(
                at,
                format!("{name}: a claim holds at most {CLAIM_SIZE} devices"),
            ));
        }
        only_init &= demand.ends_first;
        if !demand.ends_first || shares.is_empty() {
            shares.push(Share { count, containers: vec![container], at });
            continue;
        }
        let fitting = shares.iter_mut().filter(|share| only_init || share.count >= count);
        let Some(share) = fitting.min_by_key(|share| share.count) else {
            let text = format!(
                "{name}: this init container needs more than any container after it, and each \
                 must get one whole claim, so the pod would hold more devices than before"
            );
            return Err(Note::at(at, text));
        };
        if share.count != count {
            share.count = share.count.max(count);
            let text = format!(
                "{name}: this init container shares one whole claim with a later container, so \
                 both see {} devices",
                share.count
            );
            warnings.push(Note::at(at, text));
        }
        share.containers.push(container);
    }
    shares.reverse();
    Ok(shares)
}
