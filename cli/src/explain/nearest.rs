//! The nearest requests that would fit now. Each is put through the same search as the claim.

use std::collections::HashSet;
use std::rc::Rc;

use super::cel::Verdict;
use super::choice::MAX_DEVICES;
use super::fit::Scene;
use super::need::{Ask, Need};
use super::report::Nearest;

const SHOWN: usize = 3;
/// Each change costs a few passes over the fleet.
const TRIED: usize = 12;

/// The claims, with one request changed.
pub struct Change {
    needs: Vec<Need>,
    /// Of the need, and of the ask in it.
    place: (usize, usize),
    text: Option<String>,
}

/// `first` are changes that the caller knows of. `is_suspect` picks the requests worth changing.
pub fn nearest(
    scene: &Scene,
    needs: &[Need],
    first: Vec<Change>,
    is_suspect: impl Fn(&Need, &Ask) -> bool,
) -> Vec<Nearest> {
    let suspects: Vec<_> = places(needs).filter(|(_, need, ask)| is_suspect(need, ask)).collect();
    let loosened = suspects.iter().flat_map(|(place, ..)| loosenings(scene, needs, *place));
    let changes: Vec<_> = first.into_iter().chain(loosened).take(TRIED).collect();
    let unchanged = |place| Change { needs: needs.to_vec(), place, text: None };
    let smaller = suspects.iter().take(TRIED).filter_map(|own| unchanged(own.0).smaller(scene));
    let single = smaller.chain(changes.iter().filter_map(|own| own.check(scene)));
    // A constraint comes up once for each request that it binds.
    let mut seen = HashSet::new();
    let is_new = |own: &Nearest| {
        !own.change.contains("Attribute ") || seen.insert((own.claim.clone(), own.change.clone()))
    };
    let found: Vec<_> = single.filter(is_new).take(SHOWN).collect();
    if found.is_empty() {
        return changes.iter().find_map(|own| own.smaller(scene)).into_iter().collect();
    }
    found
}

pub fn places(needs: &[Need]) -> impl Iterator<Item = ((usize, usize), &Need, &Ask)> {
    needs.iter().enumerate().flat_map(|(outer, need)| {
        need.asks().enumerate().map(move |(inner, ask)| ((outer, inner), need, ask))
    })
}

fn loosenings(scene: &Scene, needs: &[Need], place: (usize, usize)) -> Vec<Change> {
    let Some((_, need, ask)) = places(needs).find(|own| own.0 == place) else { return Vec::new() };
    let mut changes = Vec::new();
    let devices = || scene.usable().flat_map(|host| scene.fleet.on(host));
    for (name, asked) in &ask.capacity {
        let free = devices().filter(|own| ask.may_select(own) && !scene.held.is_taken(own));
        let most = free.filter_map(|own| {
            let (published, capacity) = own.requested_capacity(name)?;
            capacity.most(scene.held.capacity(own, published)).filter(|n| n < asked)
        });
        changes.extend(most.max().map(|most| {
            let text = format!("ask for {name} {most}, not {asked}");
            Change::of(needs, place, text, |ask| ask.capacity.extend([(name.clone(), most)]))
        }));
    }
    let clauses = ask.own.iter().flatten();
    for clause in clauses.filter(|clause| devices().any(|own| *clause.on(own) != Verdict::Yes)) {
        changes.push(Change::of(needs, place, format!("drop `{}`", clause.text), |ask| {
            ask.own.iter_mut().for_each(|all| all.retain(|own| !Rc::ptr_eq(own, clause)));
        }));
    }
    for (index, constraint) in need.constraints.iter().enumerate().filter(|own| own.1.binds(ask)) {
        let mut change =
            Change::of(needs, place, format!("drop {}", constraint.describe()), |_| ());
        change.needs.get_mut(place.0).map(|need| need.constraints.remove(index));
        changes.push(change);
    }
    changes
}

impl Change {
    pub fn of(
        needs: &[Need],
        place: (usize, usize),
        text: String,
        edit: impl FnOnce(&mut Ask),
    ) -> Self {
        let mut needs = needs.to_vec();
        let asks = needs.get_mut(place.0).into_iter().flat_map(|need| &mut need.requests);
        if let Some(ask) = asks.flatten().nth(place.1) {
            edit(ask);
        }
        Self { needs, place, text: Some(text) }
    }

    pub fn check(&self, scene: &Scene) -> Option<Nearest> {
        let (_, need, ask) = places(&self.needs).find(|own| own.0 == self.place)?;
        if scene.usable().any(|host| scene.may_crash(host, &self.needs)) {
            return None;
        }
        let node = scene.fit(&self.needs).hosts.first()?.name.clone();
        let (claim, request) = (need.claim.clone(), ask.name.clone());
        Some(Nearest { claim, request, change: self.text.clone()?, node })
    }

    /// With the largest count below the request's that fits.
    fn smaller(&self, scene: &Scene) -> Option<Nearest> {
        let (.., ask) = places(&self.needs).find(|own| own.0 == self.place)?;
        let asked = ask.count.map_or("all".into(), |count| count.to_string());
        let (mut low, mut high) = (1, ask.count.map_or(MAX_DEVICES, |n| MAX_DEVICES.min(n - 1)));
        let (mut best, mut count) = (None, 1);
        while low <= high {
            let before = self.text.as_ref().map(|text| format!("{text} and ")).unwrap_or_default();
            let text = format!("{before}ask for {count}, not {asked}");
            let smaller = Self::of(&self.needs, self.place, text, |ask| ask.count = Some(count));
            match smaller.check(scene) {
                Some(found) => (best, low) = (Some(found), count + 1),
                None => high = count - 1,
            }
            count = (low + high).div_ceil(2);
        }
        best
    }
}
