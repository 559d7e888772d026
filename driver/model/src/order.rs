//! The order in which devices are published. The scheduler takes the first device that fits, so
//! this order is our only say in its choice.

use crate::Device;

/// Puts the members of each connected set side by side, and the smaller sets first. Small claims
/// then use up loose devices and broken sets before they touch a large one. Ties keep their order.
pub fn for_first_fit<'a>(devices: &[&'a Device]) -> Vec<&'a Device> {
    let rank = |device: &Device| {
        ["island", "group8", "group4", "group2"].map(|level| {
            let set = |device: &'_ Device| match level {
                "island" => device.island.clone(),
                group => device.groups.get(group).cloned(),
            };
            let members_set = set(device)?;
            let is_member = |other: &&Device| set(other).as_ref() == Some(&members_set);
            Some((
                devices.iter().copied().filter(is_member).count(),
                devices.iter().position(is_member),
            ))
        })
    };
    let mut ordered = devices.to_vec();
    ordered.sort_by_cached_key(|device| rank(device));
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(devices: &[Device]) -> String {
        let ordered = for_first_fit(&devices.iter().collect::<Vec<_>>());
        ordered.iter().map(|device| device.id.as_str()).collect()
    }

    #[test]
    fn loose_devices_come_first_then_islands_by_size() {
        let islands = [Some("big"), Some("small"), Some("big"), None, Some("small"), Some("big")];
        let device = |(index, island): (usize, Option<&str>)| Device {
            island: island.map(Into::into),
            ..Device::new("test", &index.to_string())
        };
        assert_eq!(
            order(&islands.into_iter().enumerate().map(device).collect::<Vec<_>>()),
            "314025"
        );
    }

    #[test]
    fn a_group_that_lacks_a_member_is_used_up_first() {
        let device = |index: usize| {
            let mut device = Device::new("test", &index.to_string());
            device.join_groups(index, 8, &[2, 4]);
            device
        };
        assert_eq!(order(&[0, 1, 2, 3, 4, 5, 7].map(device)), "7450123");
    }
}
