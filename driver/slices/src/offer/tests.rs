use polydra_model::{EXTENDED_RESOURCE_ATTRIBUTE, Listing, SharingOptions, Unit};

use super::*;

/// A release with every gate on.
const fn on(minor: u32, patch: u32) -> Features {
    let counters = Some(if minor < 35 { Counters::Beside } else { Counters::Apart });
    let release = Some(Release::new(minor, patch));
    Features {
        taints: true,
        consumable_capacity: true,
        counters,
        binding_conditions: false,
        release,
    }
}

const ALL: Features = on(36, 3);
const PACK: SharingOptions = SharingOptions { pack: true, trust_claims: false };
const TRUST: SharingOptions = SharingOptions { pack: false, trust_claims: true };

fn offer(count: usize, sharing: Option<SharingPolicy>) -> Offer {
    let device = |index: usize| {
        let mut device =
            Device { sharing, shared: sharing.is_some(), ..Device::new("a", &index.to_string()) };
        device.memory.bytes = Some(80 << 30);
        device
    };
    Offer {
        owner: Owner { name: "node".into(), uid: None },
        devices: (0..count).map(device).collect(),
        on_demand: Vec::new(),
        split: [].into(),
        offers_extended_resources: false,
        held: [].into(),
        unhealthy: [].into(),
        cordoned: [].into(),
        families: vec!["a"],
        undecided: Vec::new(),
        unseen: Vec::new(),
    }
}

fn shared(count: usize, sharing: SharingPolicy, options: SharingOptions) -> Offer {
    let mut offer = offer(count, Some(sharing));
    offer.devices.iter_mut().for_each(|device| device.sharing_options = options);
    offer
}

fn with_parts(count: usize, slots: usize) -> Offer {
    let mut offer = offer(count, None);
    for whole in &mut offer.devices {
        whole.slots = (0..slots).map(|slot| format!("slot-{slot}")).collect();
        let part =
            |slot: &String| Device { slots: [slot.clone()].into(), ..whole.part("p", &slot[5..]) };
        offer.on_demand.extend(whole.slots.iter().map(part));
    }
    offer
}

fn pool_of(offer: &Offer, features: Features) -> Vec<api::ResourceSlice> {
    pool::slices(&offer.owner, &offer.publishable(features, &[]).slices, features.counters, 1)
}

/// The names of the pool's devices, with `|` between slices.
fn names(offer: &Offer, features: Features) -> String {
    let names = |slice: api::ResourceSlice| {
        Vec::from_iter(slice.spec.devices.into_iter().flatten().map(|device| device.name)).join(" ")
    };
    Vec::from_iter(pool_of(offer, features).into_iter().map(names)).join(" | ")
}

fn problems(offer: &Offer, features: Features) -> Vec<String> {
    offer.publishable(features, &[]).problems.into_iter().map(|problem| problem.message).collect()
}

fn sizes(offer: &Offer, features: Features) -> Vec<usize> {
    offer.publishable(features, &[]).slices.iter().map(Vec::len).collect()
}

fn as_capacity(amount: u64, total: u64) -> Option<Share> {
    Some(Share::new(Unit::Shares, amount, total))
}

#[test]
fn shares_spread_on_every_release_unless_asked_to_pack() {
    let mut spread = offer(2, Some(SharingPolicy::ByShares(2)));
    for features in [Features::default(), on(34, 3), on(35, 6), ALL] {
        assert_eq!(names(&spread, features), "a-0--r0 a-1--r0 a-0--r1 a-1--r1");
    }
    spread.unhealthy.insert("a-0".into(), Reason::Memory);
    assert_eq!(names(&spread, Features::default()), "a-1--r0 a-1--r1");

    let packed = shared(2, SharingPolicy::ByShares(2), PACK);
    assert_eq!(names(&packed, ALL), "a-0 a-1");
    for features in [Features::default(), on(34, 3)] {
        assert_eq!(names(&packed, features), "a-0--r0 a-0--r1 a-1--r0 a-1--r1");
    }
}

#[test]
fn sharing_by_memory_stays_exclusive_where_capacity_is_dropped_or_crashes_the_scheduler() {
    let offer = offer(2, Some(SharingPolicy::ByMemory));
    let unknown = Features { release: None, ..ALL };
    for (features, problem) in [
        (Features::default(), NO_CAPACITY),
        (on(34, 9), CAPACITY_CRASHES),
        (unknown, CAPACITY_CRASHES),
    ] {
        let device = &offer.publishable(features, &[]).slices[0][0];
        assert_eq!(device.allow_multiple_allocations, None);
        assert_eq!(device.attributes.as_ref().unwrap()["shared"].bool, Some(false));
        assert_eq!(problems(&offer, features), [problem; 2]);
    }
    assert_eq!(problems(&offer, on(35, 0)), [""; 0]);
}

#[test]
fn a_shared_device_is_alone_in_its_slice_only_where_it_would_hide_the_others() {
    let offer = shared(3, SharingPolicy::ByMemory, TRUST);
    assert_eq!(names(&offer, on(34, 3)), "a-0 | a-1 | a-2");
    assert_eq!(names(&offer, on(35, 0)), "a-0 a-1 a-2");
}

#[test]
fn no_slice_is_shorter_than_a_claim_where_that_crashes_the_scheduler() {
    let without_gate = Features { consumable_capacity: false, ..on(34, 3) };
    assert_eq!(sizes(&offer(130, None), without_gate), [128, 2]);
    assert_eq!(sizes(&offer(130, None), on(34, 3)), [98, 32]);

    // As with H100s, three of these fit in a slice, and one alone is too short.
    let mut four = with_parts(4, 10);
    let more = four.on_demand.iter().flat_map(|part| ["a", "b"].map(|size| (part, size)));
    let more =
        more.map(|(part, size)| Device { name: format!("{}{size}", part.name), ..part.clone() });
    four.on_demand = [four.on_demand.clone(), more.collect()].concat();
    assert_eq!(sizes(&four, without_gate), [93, 31]);
    assert_eq!(sizes(&four, on(34, 3)), [62, 62]);

    let offer = with_parts(5, 16);
    assert_eq!(sizes(&offer, without_gate), [34, 34, 17]);
    assert_eq!(sizes(&offer, on(34, 3)), [34, 35]);
    assert_eq!(problems(&offer, on(34, 3)), [SHORT_SLICE]);
    for (count, slots) in (1..20).flat_map(|count| [2, 4, 9, 16].map(|slots| (count, slots))) {
        let slices = with_parts(count, slots).publishable(on(34, 3), &[]).slices;
        assert!(slices.len() == 1 || slices.iter().all(|slice| slice.len() >= 32));
        assert_eq!(slices.iter().flatten().filter(|device| !is_part(device)).count(), count);
    }
}

#[test]
fn counters_are_not_published_where_a_claim_for_all_devices_crashes_on_them() {
    let offer = with_parts(1, 2);
    for features in [on(35, 0), on(35, 5), on(36, 0), on(36, 1)] {
        let [slice] = &pool_of(&offer, features)[..] else { panic!("{features:?}") };
        assert_eq!(slice.spec.devices, Some(vec![render::exclusive(&offer.devices[0])]));
        assert_eq!(problems(&offer, features), [COUNTERS_CRASH]);
    }
    for features in [on(34, 3), on(35, 6), on(36, 2)] {
        assert_eq!(sizes(&offer, features), [3]);
    }
}

#[test]
fn a_device_is_withdrawn_while_a_holder_has_it_in_another_sharing_mode() {
    let mut offer = shared(1, SharingPolicy::ByShares(4), PACK);
    let of_memory = Share::new(Unit::Memory, 1, 4);
    for (holder, published) in [
        (as_capacity(1, 4), "a-0"),
        (as_capacity(1, 2), ""),
        (Some(Share::of_replica(0, 4)), ""),
        (Some(of_memory), ""),
        (None, ""),
    ] {
        offer.held = [("a-0".into(), vec![holder.clone()])].into();
        assert_eq!(names(&offer, ALL), published, "{holder:?}");
        assert_eq!(problems(&offer, ALL) == [SHARING_CHANGED], published.is_empty());
    }
    assert_eq!(SharingMode::of_holder(Some(&Share::of_replica(7, 4))), SharingMode::Replicas(8));
}

#[test]
fn shares_that_are_held_as_capacity_leave_the_rest_as_replicas() {
    let mut offer = offer(1, Some(SharingPolicy::ByShares(4)));
    for (holders, published) in [
        (vec![as_capacity(1, 4)], "a-0--r0 a-0--r1 a-0--r2"),
        (vec![as_capacity(1, 4), as_capacity(2, 4)], "a-0--r0"),
        (vec![as_capacity(2, 4), Some(Share::of_replica(3, 4))], "a-0--r0 a-0--r3"),
        (vec![as_capacity(4, 4)], ""),
        (vec![as_capacity(1, 2)], ""),
    ] {
        offer.held = [("a-0".into(), holders)].into();
        assert_eq!(names(&offer, ALL), published);
    }
}

#[test]
fn a_resource_name_is_offered_only_while_the_kubelet_would_prepare_it() {
    let mut offer = Offer { offers_extended_resources: true, ..offer(2, None) };
    offer.devices[0].listing = Some(Listing { resource: "example.com/gpu".into(), id: "0".into() });
    let values = |devices: &[api::Device], name: &str| {
        let value = |device: &api::Device| device.attributes.as_ref()?.get(name)?.string.clone();
        Vec::from_iter(devices.iter().filter_map(value))
    };
    let before = offer.publishable(ALL, &[]).slices.concat();
    assert_eq!(values(&before, EXTENDED_RESOURCE_ATTRIBUTE), ["example.com/gpu"]);

    offer.offers_extended_resources = false;
    for undecided in [vec![], vec!["a"]] {
        offer.undecided = undecided;
        let after = offer.publishable(ALL, &Vec::from_iter(&before)).slices.concat();
        assert_eq!(values(&after, EXTENDED_RESOURCE_ATTRIBUTE), [""]);
        assert_eq!(values(&after, "resourceName"), ["example.com/gpu"]);
    }
}

#[test]
fn whole_devices_come_before_every_part_where_slices_are_tried_in_order() {
    let mut offer = with_parts(8, 25);
    offer.split.insert("a-5".into());
    let devices = offer.publishable(ALL, &[]).slices.concat();
    assert_eq!(devices.iter().position(is_part), Some(8));
    assert_eq!(devices[8].name, "a-5--p-0");
    assert!(offer.publishable(on(35, 6), &[]).slices.iter().all(|slice| !is_part(&slice[0])));
}

#[test]
fn a_taint_rewrites_only_the_slices_of_its_device() {
    for (mut offer, writes) in [(with_parts(8, 25), 2), (offer(200, None), 1)] {
        let before = pool_of(&offer, ALL);
        let entries = offer.devices.iter().chain(&offer.on_demand);
        let faulty = entries.filter(|device| is_within(&device.name, "a-3"));
        offer.unhealthy = faulty.map(|device| (device.name.clone(), Reason::Memory)).collect();
        let wanted = offer.publishable(ALL, &[]).slices;
        let plan = crate::plan::plan(&offer.owner, &wanted, ALL.counters, &before, 1);
        assert_eq!((plan.generation, plan.write.len()), (1, writes));
        assert!(before.len() >= 4);
    }
}

#[test]
fn whole_devices_come_first_and_then_the_parts_of_those_that_are_split() {
    let mut offer = with_parts(2, 2);
    assert_eq!(names(&offer, on(34, 3)), "a-0 a-1 a-0--p-0 a-0--p-1 a-1--p-0 a-1--p-1");
    offer.split.insert("a-1".into());
    assert_eq!(names(&offer, on(34, 3)), "a-1 a-0 a-1--p-0 a-1--p-1 a-0--p-0 a-0--p-1");
    offer.devices[0].only_in_parts = true;
    assert_eq!(names(&offer, on(34, 3)), "a-1 a-1--p-0 a-1--p-1 a-0--p-0 a-0--p-1");
}

#[test]
fn without_counters_nothing_overlaps() {
    let mut offer = with_parts(2, 2);
    offer.split.insert("a-1".into());
    assert_eq!(names(&offer, Features::default()), "a-0");
    assert_eq!(problems(&offer, Features::default()), [NO_COUNTERS; 2]);
    assert_eq!(pool_of(&offer, Features::default())[0].spec.shared_counters, None);
}

#[test]
fn counters_go_where_the_cluster_wants_them_and_within_its_limits() {
    let sizes = |features| {
        let sizes = |slice: &api::ResourceSlice| {
            (
                slice.spec.shared_counters.iter().flatten().count(),
                slice.spec.devices.iter().flatten().count(),
            )
        };
        Vec::from_iter(pool_of(&with_parts(9, 9), features).iter().map(sizes))
    };
    assert_eq!(sizes(Features { consumable_capacity: false, ..on(34, 3) }), [(3, 30); 3]);
    assert_eq!(sizes(on(35, 6)), [(0, 60), (0, 30), (8, 0), (1, 0)]);
    assert_eq!(sizes(ALL), [(0, 63), (0, 27), (8, 0), (1, 0)]);
}

#[test]
fn an_undecided_family_keeps_its_slices_as_they_are() {
    let offers = [with_parts(5, 16), shared(3, SharingPolicy::ByMemory, TRUST), offer(130, None)];
    for features in [on(34, 3), on(35, 6), ALL] {
        for mut offer in offers.clone() {
            let before = offer.publishable(features, &[]).slices;
            offer.undecided = vec!["a"];
            let kept = offer.publishable(features, &Vec::from_iter(before.iter().flatten())).slices;
            assert!(kept == before, "{features:?}");
        }
    }
}

#[test]
fn a_device_claims_only_the_limits_that_bind_all_of_its_holders() {
    use polydra_model::Limit::{self, Advisory, Enforced};
    let mut offer = shared(1, SharingPolicy::ByShares(2), PACK);
    let mut published = |of_device: Limits, of_holder: Limits| {
        offer.devices[0].limits = of_device;
        let holder = vec![Some(Share { limits: of_holder, ..Share::of_replica(0, 2) })];
        offer.held = [("a-0".into(), crate::shares_that_matter(&offer.devices[0], holder))].into();
        let slices = offer.publishable(Features::default(), &[]).slices;
        let device = slices.into_iter().flatten().next()?;
        Some(device.attributes.unwrap().remove("enforced").and_then(|value| value.string))
    };
    let (none, memory) = (Limits::default(), Limits { memory: Enforced, compute: Limit::None });
    let both = Limits { memory: Enforced, compute: Enforced };
    assert_eq!(published(memory, memory), Some(Some("memory".into())));
    assert_eq!(published(both, both), Some(Some("memory,compute".into())));
    assert_eq!([published(memory, none), published(none, memory)], [Some(None), Some(None)]);
    assert_eq!([published(both, memory), published(memory, both)], [None, None]);

    // A mask is no promise, and each replica stands for particular compute units.
    let masked = Limits { compute: Advisory, ..none };
    assert_eq!(published(masked, masked), Some(None));
    assert_eq!(names(&offer, ALL), "a-0--r0 a-0--r1");
}
