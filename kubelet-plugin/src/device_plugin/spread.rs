//! Which of the free replicas a container should get.

use polydra_model::Device;

/// One device's IDs, as far as the kubelet offers them.
pub struct Choice<'a> {
    pub device: &'a Device,
    /// How many it lists.
    pub total: usize,
    pub required: Vec<String>,
    pub free: Vec<String>,
}

/// Spreading gives a container as many devices as it can, the idlest first. Packing takes the
/// busiest. Either way the nearest breaks a tie. Empty if they are too few.
pub fn best_ids(mut choices: Vec<Choice>, size: usize, packs: bool) -> Vec<String> {
    while choices.iter().map(|choice| choice.required.len()).sum::<usize>() < size {
        let first = choices.iter().find(|own| !own.required.is_empty()).map(|own| own.device);
        let cost = |choice: &&mut Choice| {
            let place = |device: &Device| (device.island.clone(), device.locality.numa_node);
            let is_far = first.is_some_and(|first| place(first) != place(choice.device));
            let idle = ((choice.free.len() as i64) << 20) / choice.total.max(1) as i64;
            if packs { (0, idle, is_far) } else { (choice.required.len(), -idle, is_far) }
        };
        let open = choices.iter_mut().filter(|choice| !choice.free.is_empty());
        let Some(best) = open.min_by_key(cost) else { return Vec::new() };
        best.required.push(best.free.remove(0));
    }
    choices.into_iter().flat_map(|choice| choice.required).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of devices `a`, `b` and `c` with three replicas each, of which `a` and `c` are linked.
    fn best(free: &str, required: &str, size: usize, packs: bool) -> String {
        let devices = ["a", "b", "c"]
            .map(|id| Device { island: Some((id == "b").to_string()), ..Device::new("test", id) });
        let choices = devices.iter().map(|device| {
            let own = |ids: &str| {
                ids.split(' ').filter(|id| id.starts_with(&device.id)).map(Into::into).collect()
            };
            Choice { device, total: 3, required: own(required), free: own(free) }
        });
        best_ids(choices.collect(), size, packs).join(" ")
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
