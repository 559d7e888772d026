//! Finds places for a fixed layout.

use std::cmp::Reverse;

use super::instance::profile_of;
use super::placement::Slots;
use crate::family::nvidia::nvml::{GpuInstance, MigState, Placement, Profile};

/// The placements of the instances to make, beside the `foreign` ones that others made. A foreign
/// instance that has a wanted profile counts as one of the layout's.
pub fn plan(
    state: &MigState,
    foreign: &[&GpuInstance],
    wanted: &[String],
) -> Result<Vec<Placement>, String> {
    let known = state.usable_profiles();
    let choices = known.iter().map(|profile| format!("{} (up to {})", profile.name, profile.most));
    let choices = choices.collect::<Vec<_>>().join(", ");
    let find = |name: &String| {
        let profile = known.iter().copied().find(|profile| profile.name == *name);
        profile.ok_or_else(|| format!("it has no MIG profile {name:?}; its profiles are {choices}"))
    };
    let mut profiles = wanted.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    profiles.sort_by_key(|profile| (Reverse(profile.size), &profile.name));
    let layout = wanted.join(", ");
    if place(state, &profiles, &state.spots(), &Slots::new()).is_none() {
        return Err(format!(
            "the layout [{layout}] does not fit; its profiles are {}",
            places(&known)
        ));
    }

    let mut unmatched = Vec::new();
    for instance in foreign {
        let name = &instance.spot.profile;
        let is_filled =
            matches!(&instance.compute[..], [compute] if profile_of(compute) == Some(name));
        match profiles.iter().position(|profile| is_filled && profile.name == *name) {
            Some(index) => drop(profiles.remove(index)),
            None => unmatched.push(*instance),
        }
    }
    place(state, &profiles, &state.spots(), &state.slots_of(foreign.iter().copied())).ok_or_else(
        || {
            let in_the_way = if unmatched.is_empty() { foreign } else { &unmatched };
            let named = in_the_way
                .iter()
                .map(|instance| format!("{} (GPU instance {})", instance.spot, instance.id));
            format!(
                "the layout [{layout}] has no room beside MIG instances that Polydra did not make \
                 and will not destroy: {}; remove them with `nvidia-smi mig -dci` and `-dgi`",
                named.collect::<Vec<_>>().join(", ")
            )
        },
    )
}

fn places(profiles: &[&Profile]) -> String {
    let one = |profile: &&Profile| {
        let slices = |start: &u32| match profile.size {
            1 => start.to_string(),
            size => format!("{start}-{}", start + size - 1),
        };
        let places: Vec<_> = profile.starts.iter().map(slices).collect();
        format!("{} (up to {}, on slices {})", profile.name, profile.most, places.join("|"))
    };
    profiles.iter().map(one).collect::<Vec<_>>().join(", ")
}

/// Searches for a placement for each profile. Equal profiles must be next to each other. They take
/// their placements in order, so that no set is tried twice.
fn place(
    state: &MigState,
    profiles: &[&Profile],
    spots: &[Placement],
    taken: &Slots,
) -> Option<Vec<Placement>> {
    let Some((profile, rest)) = profiles.split_first() else {
        return Some(Vec::new());
    };
    let mut left = spots.to_vec();
    while let Some(index) = left.iter().position(|spot| spot.profile == profile.name) {
        let spot = left.remove(index);
        if state.has_room(&spot, taken)
            && let Some(others) = place(state, rest, &left, &(taken | &state.slots(&spot)))
        {
            return Some([vec![spot], others].concat());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::super::testing::{h100, instance};
    use super::*;

    fn planned(foreign: &[GpuInstance], wanted: &str) -> String {
        let wanted: Vec<_> = wanted.split_whitespace().map(String::from).collect();
        match plan(&h100(), &Vec::from_iter(foreign), &wanted) {
            Ok(spots) => {
                spots.iter().map(|spot| format!("{}@{} ", spot.profile, spot.start)).collect()
            }
            Err(cause) => cause,
        }
    }

    #[test]
    fn any_layout_that_can_stand_is_found() {
        assert_eq!(planned(&[], "2g.20gb 3g.40gb 2g.20gb"), "3g.40gb@4 2g.20gb@2 2g.20gb@0 ");
        assert_eq!(planned(&[], "3g.40gb 4g.40gb"), "3g.40gb@4 4g.40gb@0 ");
        assert_eq!(planned(&[], &"1g.10gb ".repeat(7)).matches('@').count(), 7);
        assert_eq!(planned(&[], ""), "");
    }

    #[test]
    fn a_bad_layout_is_told_the_choices() {
        assert!(
            planned(&[], "1g.5gb")
                .contains("profile \"1g.5gb\"; its profiles are 1g.10gb (up to 7), ")
        );
        for layout in ["4g.40gb 4g.40gb", "1g.10gb+me 1g.10gb+me", &"1g.10gb ".repeat(500)] {
            assert!(planned(&[], layout).contains("3g.40gb (up to 2, on slices 0-3|4-7)"));
        }
    }

    #[test]
    fn anothers_instance_counts_if_it_matches_and_is_named_if_it_is_in_the_way() {
        let foreign = [instance("3g.40gb", 0), instance("1g.10gb", 6)];
        assert_eq!(planned(&foreign, "3g.40gb 2g.20gb"), "2g.20gb@4 ");
        let refusal = planned(&foreign, "3g.40gb 3g.40gb");
        assert!(
            refusal.contains("destroy: 1g.10gb at slice 6 (GPU instance 6); remove"),
            "{refusal}"
        );
    }
}
