//! Chooses among the replicas of shared devices.

use polydra_model::Device;

/// The IDs of one device that the kubelet offers.
pub struct Candidate<'a> {
    pub device: &'a Device,
    /// How many IDs the device lists.
    pub total: usize,
    /// The IDs that the container must get, and those chosen for it so far.
    pub chosen: Vec<String>,
    pub free: Vec<String>,
}

/// Returns `size` IDs, or none if too few are free.
///
/// Unless `packs` is set, a container gets as many different devices as it can, the idlest first.
/// With `packs` it gets the busiest. Either way, a tie goes to the device that is nearest to the
/// first one chosen.
pub fn best_ids(mut candidates: Vec<Candidate>, size: usize, packs: bool) -> Vec<String> {
    while candidates.iter().map(|candidate| candidate.chosen.len()).sum::<usize>() < size {
        let first = candidates.iter().find(|candidate| !candidate.chosen.is_empty());
        let first = first.map(|candidate| candidate.device);
        let cost = |candidate: &&mut Candidate| {
            let place = |device: &Device| (device.island.clone(), device.locality.numa_node);
            let is_far = first.is_some_and(|first| place(first) != place(candidate.device));
            let idleness = ((candidate.free.len() as i64) << 20) / candidate.total.max(1) as i64;
            if packs { (0, idleness, is_far) } else { (candidate.chosen.len(), -idleness, is_far) }
        };
        let with_room = candidates.iter_mut().filter(|candidate| !candidate.free.is_empty());
        let Some(best) = with_room.min_by_key(cost) else { return Vec::new() };
        best.chosen.push(best.free.remove(0));
    }
    candidates.into_iter().flat_map(|candidate| candidate.chosen).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chooses among `a`, `b` and `c`, which have three replicas each. `a` and `c` are linked.
    fn best(free: &str, required: &str, size: usize, packs: bool) -> String {
        let devices = ["a", "b", "c"]
            .map(|id| Device { island: Some((id == "b").to_string()), ..Device::new("test", id) });
        let candidates = devices.iter().map(|device| {
            let of_device = |ids: &str| {
                ids.split(' ').filter(|id| id.starts_with(&device.id)).map(Into::into).collect()
            };
            Candidate { device, total: 3, chosen: of_device(required), free: of_device(free) }
        });
        best_ids(candidates.collect(), size, packs).join(" ")
    }

    #[test]
    fn replicas_spread_over_devices_unless_they_are_to_be_packed() {
        let free = "a1 a2 b0 b1 b2 c2";
        assert_eq!(best(free, "", 1, false), "b0");
        assert_eq!(best(free, "", 3, false), "a1 b0 c2");
        assert_eq!(best(free, "", 4, false), "a1 b0 b1 c2");
        assert_eq!(best(free, "", 1, true), "c2");
        assert_eq!(best(free, "", 3, true), "a1 a2 c2");
        assert_eq!(best(free, "", 7, false), "");
    }

    #[test]
    fn what_is_required_counts_and_draws_the_rest_near() {
        assert_eq!(best("a1 a2 b0 b1 c0 c1", "a0", 2, false), "a0 c0");
        assert_eq!(best("b0 b1 b2", "a2", 1, false), "a2");
    }
}
