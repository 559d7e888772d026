use super::*;

fn this_machines() -> Vec<u8> {
    std::fs::read("/etc/ld.so.cache").unwrap()
}

#[test]
fn sorts_as_ldconfig_does() {
    let original = Cache::parse(&this_machines()).unwrap();
    assert!(original.entries.len() > 10);
    let mut shuffled = Cache::parse(&this_machines()).unwrap();
    shuffled.entries.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!(Cache::parse(&shuffled.to_bytes().unwrap()).unwrap(), original);
}

#[test]
fn strings_that_add_up_past_the_limit_are_not_copied() {
    let mut cache = Cache::default();
    cache.set(&"a".repeat(4000), Path::new("/"));
    let file = cache.to_bytes().unwrap();
    let (header, entry) = (&file[..HEADER_BYTES], &file[HEADER_BYTES..][..ENTRY_BYTES]);
    let sharing = |count: usize| {
        let start = ((HEADER_BYTES + count * ENTRY_BYTES) as u32).to_ne_bytes();
        let entry = [&entry[..4], &start, &start, &entry[12..]].concat();
        let mut file = [header, &entry.repeat(count), &file[HEADER_BYTES + ENTRY_BYTES..]].concat();
        file[20..24].copy_from_slice(&(count as u32).to_ne_bytes());
        Cache::parse(&file).map(|cache| cache.count())
    };
    assert_eq!([sharing(1000), sharing(3000)], [Some(1000), None]);
}

mod properties {
    use polydra_fuzz::{Rng, check, mutate, pick};

    use super::*;

    fn any_cache(rng: &mut Rng) -> Cache {
        let text = |rng: &mut Rng| mutate::text(rng).replace('\0', "").into_bytes();
        let hwcaps = Vec::from_iter((0..rng.u8(..3)).map(|_| text(rng)));
        let entry = |_| Entry {
            flags: *pick(rng, &[NATIVE_FLAGS, 3]),
            name: text(rng),
            path: text(rng),
            os_version: rng.u32(..),
            hwcap: if hwcaps.is_empty() { 0 } else { *pick(rng, &[0, HWCAPS_ENTRY]) },
        };
        Cache { entries: (0..8).map(entry).collect(), hwcaps }
    }

    #[track_caller]
    fn assert_is_written_whole(cache: &Cache) {
        let read = Cache::parse(&cache.to_bytes().unwrap()).unwrap();
        assert_eq!((read.count(), &read.hwcaps), (cache.count(), &cache.hwcaps));
        assert!(cache.entries.iter().all(|entry| read.entries.contains(entry)), "{read:?}");
        assert!(read.entries.is_sorted_by(|a, b| compare(&a.name, &b.name).is_ge()));
    }

    #[test]
    fn a_cache_is_written_whole_and_so_is_what_remains_of_a_damaged_one() {
        check(2000, |rng| {
            let cache = any_cache(rng);
            assert_is_written_whole(&cache);
            let legacy = [LEGACY_MAGIC, &[0; 5]].concat();
            let file = [*pick(rng, &[&[][..], &legacy]), &cache.to_bytes().unwrap()].concat();
            if let Some(mut cache) = Cache::parse(&mutate::bytes(rng, &file)) {
                cache.set("liba.so.1", Path::new("/lib"));
                assert_is_written_whole(&cache);
            }
        });
    }
}
