//! The pods in the way: a few whose end would make room, on the node that has the fewest holders.

use std::collections::{BTreeMap, HashSet};

use super::fit::Scene;
use super::fleet::{Device, Host};
use super::held::{Held, Hold};
use super::need::Need;
use super::outcome::Outcome;
use super::report::Blocker;
use crate::wire::Consumer;

/// Holds, by their claim's namespace and name.
type Holders<'a> = BTreeMap<(String, String), Vec<Hold<'a>>>;

pub fn blockers(scene: &Scene, needs: &[Need]) -> Vec<Blocker> {
    let fits = |host, held: &Held| scene.on(host, held, needs) == Outcome::Fits;
    let load = |host| scene.fleet.on(host).map(|own| scene.held.on(own).len()).sum::<usize>();
    let mut hosts: Vec<_> = scene.usable().collect();
    hosts.sort_by_cached_key(|host| load(host));
    let Some(host) = hosts.into_iter().find(|host| fits(host, &Held::default())) else {
        return Vec::new();
    };
    let (mut staying, mut found) = (Vec::new(), Vec::new());
    for ((namespace, claim), holds) in holders(scene, host) {
        if fits(host, &Held::of(staying.iter().chain(&holds).copied())) {
            staying.extend(holds);
            continue;
        }
        let status = holds.first().map(|hold| &hold.claim.status);
        let pods = status.iter().flat_map(|own| &own.reserved_for).map(Consumer::describe);
        let devices = holds.iter().map(|hold| hold.device.spec.name.clone()).collect();
        let node = host.name.clone();
        found.push(Blocker { node, namespace, pods: pods.collect(), claim, devices });
    }
    found
}

/// Those of the node's devices, and of devices elsewhere that draw on the same counters.
fn holders<'a>(scene: &Scene<'a>, host: &Host) -> Holders<'a> {
    let devices = || scene.fleet.on(host);
    let ids: HashSet<_> = devices().map(|own| own.id).collect();
    let counters: HashSet<_> = devices().flat_map(|own| &own.counters).map(|own| own.0).collect();
    let matters = |device: &Device| {
        ids.contains(&device.id) || device.counters.iter().any(|own| counters.contains(&own.0))
    };
    let mut holders = Holders::new();
    for hold in scene.held.all.iter().filter(|hold| matters(hold.device)) {
        let key = (hold.claim.metadata.namespace.clone(), hold.claim.metadata.name.clone());
        holders.entry(key).or_default().push(*hold);
    }
    holders
}
