//! Divides a pod's devices of one resource into claims.
//!
//! The kubelet gives an ordinary init container's devices to the containers that start after it. So
//! here the init container uses their claims, and the pod needs no more devices than before.

use std::collections::BTreeSet;
use std::ops::Range;

use polydra_api::placement::QUICK_COUNT;

use super::demand::Demand;
use crate::manifest::ContainerIndex;
use crate::yaml::Diagnostic;

/// The most devices that Kubernetes allocates to one claim.
const CLAIM_SIZE: u32 = 32;

/// The size of one claim, and the containers that use it.
pub struct Allotment {
    pub count: u32,
    pub containers: Vec<ContainerIndex>,
    /// Where the document has the first demand that the claim meets.
    pub offset: Option<usize>,
}

impl Allotment {
    pub fn stall_warning(&self) -> Option<Diagnostic> {
        let text = "before Kubernetes 1.36, a claim for this many can stall the scheduler while a \
                    node has too few free";
        (self.count > QUICK_COUNT).then(|| Diagnostic::at(self.offset, text))
    }
}

/// Divides devices that a container can take from several claims. They are laid in a row: first
/// those of the main containers, then those of the sidecars from the last, and then those that only
/// init containers need. Each container takes its part of the row, and a claim ends wherever a part
/// does.
pub fn in_several_claims(demands: &[&Demand]) -> Vec<Allotment> {
    let lasting = || demands.iter().enumerate().filter(|(_, demand)| !demand.ends_first);
    let is_main = |(_, demand): &(usize, &&Demand)| demand.container.list == "containers";
    let (mut parts, mut total) = (Vec::<(&Demand, Range<u32>)>::new(), 0);
    for (_, demand) in
        lasting().filter(is_main).chain(lasting().filter(|entry| !is_main(entry)).rev())
    {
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
    let allotments = cuts.iter().zip(cuts.iter().skip(1)).map(|(start, end)| {
        let users = || parts.iter().filter(|(_, part)| part.contains(start));
        Allotment {
            count: end - start,
            containers: users().map(|(demand, _)| demand.container).collect(),
            offset: users().find_map(|(demand, _)| demand.offset),
        }
    });
    allotments.collect()
}

/// Divides devices of which a container must get all of its own from one claim.
pub fn in_one_claim(
    demands: &[&Demand],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<Allotment>, Diagnostic> {
    let mut allotments = Vec::<Allotment>::new();
    // The containers are taken from the last to start, so every claim so far is unused while an
    // init container runs.
    let mut only_init = true;
    for demand in demands.iter().rev() {
        let Demand { container, count, offset, .. } = **demand;
        let name = &demand.offer.resource;
        if count > CLAIM_SIZE {
            return Err(Diagnostic::at(
                offset,
                format!("{name}: a claim holds at most {CLAIM_SIZE} devices"),
            ));
        }
        only_init &= demand.ends_first;
        if !demand.ends_first || allotments.is_empty() {
            allotments.push(Allotment { count, containers: vec![container], offset });
            continue;
        }
        let fitting =
            allotments.iter_mut().filter(|allotment| only_init || allotment.count >= count);
        let Some(allotment) = fitting.min_by_key(|allotment| allotment.count) else {
            let text = format!(
                "{name}: this init container needs more than any container after it, and each \
                 must get one whole claim, so the pod would hold more devices than before"
            );
            return Err(Diagnostic::at(offset, text));
        };
        if allotment.count != count {
            allotment.count = allotment.count.max(count);
            let text = format!(
                "{name}: this init container shares one whole claim with a later container, so \
                 both see {} devices",
                allotment.count
            );
            warnings.push(Diagnostic::at(offset, text));
        }
        allotment.containers.push(container);
    }
    allotments.reverse();
    Ok(allotments)
}
