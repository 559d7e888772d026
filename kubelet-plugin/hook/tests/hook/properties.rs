//! The hook on images that are made at random.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use polydra_fuzz::{Rng, check, mutate, pick};

use super::*;

/// Every path that the hook visits here.
const PLACES: &str = "etc etc/ld.so.cache etc/ld.so.conf.d etc/ld.so.conf.d/00-polydra.conf usr \
                      usr/lib usr/lib/driver usr/lib/driver/libx.so.1 opt opt/compat \
                      opt/compat/libx.so.9.0 dev dev/by-path dev/by-path/card etc/made \
                      etc/made/text etc/made/mounted usr/lib/driver/libx.so.5.5";

fn any_place(rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(PLACES.split(' '))).unwrap()
}

/// Creates the same paths in `outside`, so that an escape would find what it looks for.
fn add_decoys(bundle: &Bundle) {
    for place in PLACES.split(' ') {
        let path = bundle.path("outside").join(place);
        if PLACES.contains(&format!(" {place}/")) {
            fs::create_dir_all(path).unwrap();
        } else {
            fs::write(path, "secret\n").unwrap();
        }
    }
}

fn add_traps(rng: &mut Rng, bundle: &Bundle) {
    let (root, outside) = (bundle.path("rootfs"), bundle.path("outside"));
    let mut places = Vec::from_iter((0..rng.u8(1..6)).map(|_| Path::new(any_place(rng))));
    places.sort();
    // Nothing is made below a trap, or the test itself would follow it.
    places.dedup_by(|inner, outer| inner.starts_with(outer));
    fs::remove_dir(root.join("etc")).unwrap();
    for place in places {
        let (path, aim) =
            (root.join(place), if rng.bool() { place } else { Path::new(any_place(rng)) });
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let up = PathBuf::from("../".repeat(place.iter().count()));
        let made = match rng.u8(..10) {
            0 => fs::write(path, mutate::noise(rng, 100)),
            1 => fs::create_dir(path),
            2 => rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o644.into()).map_err(Into::into),
            3 => symlink(Path::new("/").join(aim), path),
            4 => symlink(pick(rng, &["/", ".", ".."]), path),
            5 => symlink(format!("/proc/self/root{}", outside.join(aim).display()), path),
            6 | 7 => symlink(up.join("outside").join(aim), path),
            _ => symlink(outside.join(aim), path),
        };
        made.unwrap();
    }
}

/// What would differ if a file or directory were changed or replaced.
#[derive(Debug, PartialEq)]
struct Fingerprint {
    inode: u64,
    content: Vec<u8>,
}

fn add_fingerprints(dir: &Path, skipped: &Path, seen: &mut BTreeMap<PathBuf, Fingerprint>) {
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let entry = path.symlink_metadata().unwrap();
        if entry.is_dir() && path != skipped {
            add_fingerprints(&path, skipped, seen);
        }
        let content = if entry.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
        seen.insert(path, Fingerprint { inode: entry.ino(), content });
    }
}

fn snapshot(dir: &Path, skipped: &Path) -> BTreeMap<PathBuf, Fingerprint> {
    let mut seen = BTreeMap::new();
    add_fingerprints(dir, skipped, &mut seen);
    seen
}

#[test]
fn nothing_outside_the_root_is_changed_or_copied() {
    let files = json!({
        "links": {"/dev/by-path/card": "../card0"},
        "texts": {"/etc/made/text": "a"},
        "mounts": {"/etc/made/mounted": "/libx", "/opt": "/"},
        "runMounts": {"/usr/lib/driver/libx.so.1": "/libx"},
    });
    check(100, |rng| {
        let bundle = Bundle::new();
        add_decoys(&bundle);
        add_traps(rng, &bundle);
        let root = bundle.path("rootfs");
        let before = snapshot(bundle.0.path(), &root);
        let first = bundle.run();
        for output in [&first, &bundle.call("", ("create-files", &files), "")] {
            let error = String::from_utf8_lossy(&output.stderr);
            let is_refusal = output.status.code() == Some(1) && error.starts_with("polydra-hook: ");
            assert!(output.status.success() || is_refusal, "{}: {error}", output.status);
        }
        assert_eq!(snapshot(bundle.0.path(), &root), before);
        for (path, Fingerprint { content, .. }) in snapshot(&root, Path::new("")) {
            assert!(!String::from_utf8_lossy(&content).contains("secret"), "{path:?}");
        }
    });
}

/// The loader does a binary search, so one entry that is out of order hides others.
#[test]
fn the_order_of_any_names_is_that_of_ldconfig() {
    let library = tempfile::NamedTempFile::new().unwrap();
    let compile =
        Command::new("cc").args(["-shared", "-xc", "/dev/null", "-o"]).arg(library.path()).status();
    assert!(compile.unwrap().success());
    check(3, |rng| {
        let bundle = Bundle::new();
        let (dir, cache) = (bundle.path("libraries"), bundle.path("rootfs/etc/ld.so.cache"));
        fs::create_dir(&dir).unwrap();
        for _ in 0..40 {
            let mut word =
                || *pick(rng, &["", "a", "Z", "-", ".", "_", "9x", "10x", "1.", "é", "€"]);
            let name = format!("lib{}{}.so{}", word(), word(), word());
            fs::copy(library.path(), dir.join(name)).unwrap();
        }
        let mut ldconfig = Command::new("/sbin/ldconfig");
        ldconfig.args(["-X", "-i", "-f", "/dev/null", "-C"]).arg(&cache).arg(&dir);
        assert!(ldconfig.output().unwrap().status.success());
        let cached = || {
            Vec::from_iter(
                entries(&cache).into_iter().filter(|entry| entry.contains("/libraries/")),
            )
        };
        let before = cached();
        bundle.succeed();
        assert!(before.len() > 20);
        assert_eq!(cached(), before);
    });
}
