//! Paths of the host, which the agent resolves itself because it sees the host under another root.

mod properties {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};
    use std::path::{Path, PathBuf};

    use pathrs::Root;
    use polydra_fuzz::{Rng, check, pick};
    use polydra_model::Host;

    fn any_path(rng: &mut Rng) -> PathBuf {
        let start = *pick(rng, &["", "/"]);
        let names =
            (0..rng.u8(1..4)).map(|_| *pick(rng, &["dir", "dir", "file", "a", "b", "..", "."]));
        [start].into_iter().chain(names).collect()
    }

    #[test]
    fn a_path_leads_where_it_would_on_the_host_and_never_out_of_it() {
        check(20, |rng| {
            let temporary = tempfile::tempdir().unwrap();
            let outside = temporary.path().canonicalize().unwrap();
            let root = outside.join("dir");
            for dir in [outside.clone(), root.clone(), root.join("dir"), root.join("dir/dir")] {
                fs::create_dir_all(&dir).unwrap();
                fs::write(dir.join("file"), "").unwrap();
                ["a", "b"].iter().for_each(|name| symlink(any_path(rng), dir.join(name)).unwrap());
            }
            let (host, reference) = (Host::new(&root), Root::open(&root).unwrap());
            for _ in 0..50 {
                let path = Path::new("/").join(any_path(rng));
                let found = host.resolve(&path).ok().map(|resolved| host.path(resolved));
                if let Some(found) = &found {
                    assert!(found.starts_with(&root), "{path:?}");
                    assert_eq!(found.canonicalize().unwrap(), *found, "{path:?}");
                }
                if let Ok(handle) = reference.resolve(&path) {
                    let expected = fs::File::from(std::os::fd::OwnedFd::from(handle)).metadata();
                    let inode = found.map(|found| found.metadata().unwrap().ino());
                    assert_eq!(inode, Some(expected.unwrap().ino()), "{path:?}");
                }
            }
        });
    }
}
