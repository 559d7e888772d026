use super::*;

const ALL: Features =
    Features { taints: true, consumable_capacity: true, counters: Some(Counters::Beside) };

fn offer(count: usize, sharing: Option<Sharing>) -> Offer {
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
        terms: [].into(),
        unhealthy: [].into(),
        families: vec!["a"],
        undecided: Vec::new(),
        unseen: Vec::new(),
    }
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
    pool::slices(&offer.owner, &offer.publishable(features, &[]).devices, features.counters, 1)
}

/// With `|` between slices.
fn names(offer: &Offer, features: Features) -> String {
    let names = |slice: api::ResourceSlice| {
        Vec::from_iter(slice.spec.devices.into_iter().flatten().map(|own| own.name)).join(" ")
    };
    Vec::from_iter(pool_of(offer, features).into_iter().map(names)).join(" | ")
}

fn remarks(offer: &Offer, features: Features) -> Vec<String> {
    offer.publishable(features, &[]).remarks.into_iter().map(|own| own.message).collect()
}

#[test]
fn a_shared_device_is_alone_in_its_slice_or_else_becomes_replicas() {
    let mut offer = offer(4, Some(Sharing::ByShares(2)));
    offer.devices[0].sharing = None;
    offer.devices[3].sharing = None;
    assert_eq!(names(&offer, ALL), "a-0 | a-1 | a-2 | a-3");
    assert_eq!(names(&offer, Features::default()), "a-0 a-3 a-1--r0 a-2--r0 a-1--r1 a-2--r1");
    offer.unhealthy.insert("a-1".into(), Reason::Memory);
    assert_eq!(names(&offer, Features::default()), "a-0 a-3 a-2--r0 a-2--r1");
}

#[test]
fn sharing_by_memory_stays_exclusive_without_consumable_capacity() {
    let offer = offer(1, Some(Sharing::ByMemory));
    let device = &offer.publishable(Features::default(), &[]).devices[0];
    assert_eq!(device.allow_multiple_allocations, None);
    assert_eq!(device.attributes.as_ref().unwrap()["shared"].bool, Some(false));
    assert_eq!(remarks(&offer, Features::default()), [NO_CAPACITY]);
    assert_eq!(remarks(&offer, ALL), [""; 0]);
}

#[test]
fn a_device_is_withdrawn_while_a_holder_has_it_on_other_terms() {
    let mut offer = offer(1, Some(Sharing::ByShares(4)));
    for (terms, published) in [
        (Terms::Shares(4), "a-0"),
        (Terms::Shares(2), ""),
        (Terms::Replicas(4), ""),
        (Terms::Memory, ""),
        (Terms::Exclusive, ""),
    ] {
        offer.terms = [("a-0".into(), [terms].into())].into();
        assert_eq!(names(&offer, ALL), published, "{terms:?}");
        assert_eq!(remarks(&offer, ALL) == [OTHER_TERMS], published.is_empty());
    }
    assert_eq!(Terms::of_holder(Some(&Share::of_replica(7, 4))), Terms::Replicas(8));
}

#[test]
fn whole_devices_come_first_and_then_the_parts_of_those_that_are_split() {
    let mut offer = with_parts(2, 2);
    assert_eq!(names(&offer, ALL), "a-0 a-1 a-0--p-0 a-0--p-1 a-1--p-0 a-1--p-1");
    offer.split.insert("a-1".into());
    assert_eq!(names(&offer, ALL), "a-1 a-0 a-1--p-0 a-1--p-1 a-0--p-0 a-0--p-1");
    offer.devices[0].only_in_parts = true;
    assert_eq!(names(&offer, ALL), "a-1 a-1--p-0 a-1--p-1 a-0--p-0 a-0--p-1");
}

#[test]
fn without_counters_nothing_overlaps() {
    let mut offer = with_parts(2, 2);
    offer.split.insert("a-1".into());
    assert_eq!(names(&offer, Features::default()), "a-0");
    assert_eq!(remarks(&offer, Features::default()), [NO_COUNTERS; 2]);
    assert_eq!(pool_of(&offer, Features::default())[0].spec.shared_counters, None);
}

#[test]
fn counters_go_where_the_cluster_wants_them_and_within_its_limits() {
    let sizes = |counters| {
        let sizes = |slice: &api::ResourceSlice| {
            (
                slice.spec.shared_counters.iter().flatten().count(),
                slice.spec.devices.iter().flatten().count(),
            )
        };
        Vec::from_iter(
            pool_of(&with_parts(9, 9), Features { counters: Some(counters), ..ALL })
                .iter()
                .map(sizes),
        )
    };
    assert_eq!(sizes(Counters::Beside), [(3, 30); 3]);
    assert_eq!(sizes(Counters::Apart), [(0, 60), (0, 30), (8, 0), (1, 0)]);
}

#[test]
fn an_undecided_family_keeps_its_slices_as_they_are() {
    for mut offer in [with_parts(5, 8), offer(3, Some(Sharing::ByMemory))] {
        let before = pool_of(&offer, ALL);
        let published: Vec<_> =
            before.iter().flat_map(|slice| slice.spec.devices.iter().flatten()).collect();
        offer.undecided = vec!["a"];
        let kept = offer.publishable(ALL, &published).devices;
        assert_eq!(pool::slices(&offer.owner, &kept, ALL.counters, 1), before);
    }
}
