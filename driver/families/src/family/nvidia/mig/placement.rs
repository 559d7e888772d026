//! The places at which a GPU can have an instance: their names, their order and what each takes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use polydra_model::{Device, physical_name};

use crate::family::nvidia::nvml::{GpuInstance, MigState, Placement, Profile};

pub type Slots = BTreeSet<String>;

/// Whether this is the name of an instance that we make. The name of any other ends in NVML's two
/// IDs.
pub fn is_ours(name: &str) -> bool {
    physical_name(name) != name
        && name.rsplit_once("-at").is_some_and(|(_, start)| start.parse::<u32>().is_ok())
}

impl Placement {
    fn part_of(&self, whole: &Device) -> Device {
        // A device's name keeps no sign, and a GPU can have both `+me` and `-me`.
        whole.part(&self.profile.replace('-', ".no"), &format!("at{}", self.start))
    }

    pub fn name(&self, whole: &Device) -> String {
        self.part_of(whole).name
    }
}

impl std::fmt::Display for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at slice {}", self.profile, self.start)
    }
}

impl Profile {
    /// Whether it runs out of something else, its media engines, before it runs out of room.
    fn is_scarce(&self) -> bool {
        (self.most as usize) < self.starts.len()
    }

    fn takes_all_media_engines(&self) -> bool {
        self.name.ends_with("+me.all")
    }
}

impl MigState {
    pub fn profile(&self, name: &str) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.name == name)
    }

    pub fn can_be_split(&self) -> bool {
        self.is_enabled || self.is_switchable
    }

    /// The profiles that can be offered. The smallest is first, so that a claim gets no more than
    /// it asks for.
    pub fn usable_profiles(&self) -> Vec<&Profile> {
        let is_usable = |profile: &&Profile| {
            profile.most > 0 && profile.size > 0 && super::instance::can_be_named(&profile.name)
        };
        let mut profiles: Vec<_> = self.profiles.iter().filter(is_usable).collect();
        profiles.sort_by_key(|spot| (spot.size, spot.compute_slices, spot.is_scarce(), &spot.name));
        profiles
    }

    /// Every placement of every profile. Each profile's start from the far end of the GPU, because
    /// the largest profiles fit only at slice 0.
    pub fn spots(&self) -> Vec<Placement> {
        let of = |profile: &Profile| {
            let starts: BTreeSet<_> = profile.starts.iter().copied().map(Reverse).collect();
            let spot = |Reverse(start)| Placement { profile: profile.name.clone(), start };
            starts.into_iter().map(spot).collect::<Vec<_>>()
        };
        self.usable_profiles().into_iter().flat_map(of).collect()
    }

    /// The slots that an instance at this placement takes. Compute slices need no slots, because
    /// placements that do not overlap never exceed them.
    pub fn slots(&self, spot: &Placement) -> Slots {
        let Some(profile) = self.profile(&spot.profile) else {
            return Slots::new();
        };
        let slices = spot.start..spot.start.saturating_add(profile.size);
        let place = profile.starts.iter().position(|start| *start == spot.start);
        let engines = place.and_then(|place| place.checked_rem(profile.most as usize));
        let engines = engines.filter(|_| profile.is_scarce()).map(|set| format!("engines-{set}"));
        slices
            .map(|slice| format!("memory-{slice}"))
            .chain(engines)
            .chain(self.media(profile, spot))
            .collect()
    }

    /// A `+me.all` instance rules out every other but those with no media engines. Instances that
    /// do not overlap have different starts, so a slot for each start keeps no others apart.
    fn media(&self, profile: &Profile, spot: &Placement) -> Slots {
        let slot = |start: &u32| format!("media-{start}");
        if profile.takes_all_media_engines() {
            self.profiles.iter().flat_map(|other| &other.starts).map(slot).collect()
        } else if profile.name.ends_with("-me")
            || !self.profiles.iter().any(Profile::takes_all_media_engines)
        {
            Slots::new()
        } else {
            [slot(&spot.start)].into()
        }
    }

    pub fn slots_of<'a>(&self, instances: impl IntoIterator<Item = &'a GpuInstance>) -> Slots {
        instances.into_iter().flat_map(|instance| self.slots(&instance.spot)).collect()
    }

    /// Whether an instance can be made here, beside those that have these slots.
    pub fn has_room(&self, spot: &Placement, taken: &Slots) -> bool {
        self.profile(&spot.profile).is_some_and(|profile| profile.starts.contains(&spot.start))
            && self.can_be_split()
            && self.slots(spot).is_disjoint(taken)
    }

    /// The device for a placement. It is the same whether or not the instance exists.
    pub fn describe(&self, whole: &Device, spot: &Placement) -> Device {
        let part = Device {
            id: format!("{}-{}-at{}", whole.id, spot.profile, spot.start),
            partition: spot.profile.clone(),
            ..spot.part_of(whole)
        };
        super::instance::as_instance(
            part,
            self.profile(&spot.profile).map(|profile| profile.memory_bytes),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{h100, spot, whole};
    use super::*;

    /// Whether each claim, in this order, finds a spot by taking the first that is free.
    fn first_fit(claims: &[&str]) -> bool {
        let (state, mut taken) = (h100(), Slots::new());
        claims.iter().all(|profile| {
            let fits = |spot: &Placement| spot.profile == *profile && state.has_room(spot, &taken);
            state
                .spots()
                .into_iter()
                .find(fits)
                .map(|spot| taken.extend(state.slots(&spot)))
                .is_some()
        })
    }

    #[test]
    fn small_claims_leave_room_for_a_large_one_whenever_it_comes() {
        for large in ["3g.40gb", "4g.40gb"] {
            for arrival in 0..4 {
                let mut claims = vec!["1g.10gb"; 3];
                claims.insert(arrival, large);
                assert!(first_fit(&claims), "{claims:?}");
            }
        }
        assert!(first_fit(&["3g.40gb", "4g.40gb"]) && first_fit(&["1g.10gb"; 7]));
        assert!(!first_fit(&["1g.10gb"; 8]) && !first_fit(&["1g.10gb+me"; 2]));
    }

    #[test]
    fn no_set_of_spots_with_slots_of_their_own_exceeds_the_compute_slices() {
        fn most(state: &MigState, spots: &[Placement], taken: &Slots) -> u32 {
            let with = |(index, spot): (usize, &Placement)| {
                state.profile(&spot.profile).unwrap().compute_slices
                    + most(state, &spots[index + 1..], &(taken | &state.slots(spot)))
            };
            let free = spots.iter().enumerate().filter(|(_, spot)| state.has_room(spot, taken));
            free.map(with).max().unwrap_or(0)
        }
        assert_eq!(most(&h100(), &h100().spots(), &Slots::new()), 7);
    }

    #[test]
    fn an_instance_with_all_media_engines_stands_only_beside_those_with_none() {
        let quarter = |name: &str, most| Profile {
            name: name.into(),
            compute_slices: 1,
            most,
            size: 3,
            starts: vec![0, 3, 6, 9],
            ..Profile::default()
        };
        let counts = [
            ("1g.24gb", 4),
            ("1g.24gb+gfx", 4),
            ("1g.24gb+me", 1),
            ("1g.24gb+me.all", 1),
            ("1g.24gb-me", 4),
        ];
        let state =
            MigState { profiles: counts.map(|(name, most)| quarter(name, most)).into(), ..h100() };
        let fit_beside = |profile| {
            let taken = state.slots(&spot(profile, 0));
            counts.map(|(other, _)| {
                [3, 6, 9].iter().any(|start| state.has_room(&spot(other, *start), &taken))
            })
        };
        assert_eq!(fit_beside("1g.24gb+me.all"), [false, false, false, false, true]);
        assert_eq!(fit_beside("1g.24gb"), [true, true, true, false, true]);
        assert_eq!(fit_beside("1g.24gb-me"), [true; 5]);
        assert_eq!(h100().slots(&spot("1g.10gb", 0)), ["memory-0".to_owned()].into());
    }

    #[test]
    fn names_tell_profiles_apart_and_ours_from_others() {
        let names = ["1g.24gb+me", "1g.24gb-me"].map(|profile| spot(profile, 3).name(&whole()));
        assert_eq!(names, ["nvidia-a--1g-24gb-me-at3", "nvidia-a--1g-24gb-nome-at3"]);
        assert!(is_ours(&names[0]) && !is_ours("nvidia-a--1g-10gb-7-0") && !is_ours("nvidia-at3"));
    }
}
