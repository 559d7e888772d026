//! The built hook on a directory. Under a real runtime it is in the end-to-end suite.

#![cfg(test)]

mod limits;
mod properties;

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const HOOK: &str = env!("CARGO_BIN_EXE_polydra-hook");

struct Bundle(TempDir);

impl Bundle {
    fn new() -> Self {
        let bundle = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(bundle.path("rootfs/etc")).unwrap();
        fs::write(bundle.path("config.json"), r#"{"root": {"path": "rootfs"}}"#).unwrap();
        bundle
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn run(&self) -> Output {
        let mut hook = Command::new(HOOK);
        hook.env("LD_PRELOAD", "/absent.so");
        self.run_as(hook)
    }

    /// In a mount namespace of its own, with a runtime's mounts and then `volume` at this path.
    fn run_with_volume_at(&self, place: &str) -> Output {
        let mounts = json!([{"destination": "/dev", "type": "tmpfs"}, {"destination": "/data"}]);
        let config = json!({"root": {"path": "rootfs"}, "mounts": mounts});
        fs::write(self.path("config.json"), config.to_string()).unwrap();
        let script = format!(
            "mkdir rootfs/proc rootfs/dev rootfs/data; mount --bind rootfs rootfs
             mount -t tmpfs none rootfs/proc; mount -t tmpfs none rootfs/dev; mkdir rootfs/dev/x
             mount --bind volume rootfs{place}; exec \"$0\" \"$@\""
        );
        let mut hook = Command::new("unshare");
        hook.args(["-rm", "sh", "-ec", &script, HOOK]).current_dir(self.0.path());
        self.run_as(hook)
    }

    fn run_as(&self, hook: Command) -> Output {
        let libraries = json!({
            "dir": "/usr/lib/driver", "names": {"libx.so.1": "libx.so.5.5"},
            "imageOverride": {"dir": "/opt/compat", "prefix": "libx.so.", "hostMajor": 5},
        });
        self.call(hook, "link-libraries", &libraries)
    }

    fn call(&self, mut hook: Command, verb: &str, argument: &Value) -> Output {
        hook.args([verb, &argument.to_string()]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut hook = hook.spawn().unwrap();
        write!(hook.stdin.take().unwrap(), "{}", json!({"bundle": self.0.path()})).unwrap();
        hook.wait_with_output().unwrap()
    }

    /// A dynamic loader would have complained of the preload.
    #[track_caller]
    fn succeed(&self) {
        let output = self.run();
        assert_eq!(
            (output.status.success(), String::from_utf8_lossy(&output.stderr).as_ref()),
            (true, "")
        );
    }
}

/// The entries of a cache, as glibc's own tool reads them.
fn entries(cache: &Path) -> Vec<String> {
    let listing =
        Command::new("/sbin/ldconfig").args(["-p", "-C"]).arg(cache).output().unwrap().stdout;
    String::from_utf8_lossy(&listing)
        .lines()
        .filter(|line| line.contains(" => "))
        .map(str::to_owned)
        .collect()
}

#[test]
fn adds_to_a_cache_of_either_format_and_keeps_its_tuned_libraries() {
    for format in ["new", "compat"] {
        let bundle = Bundle::new();
        let (cache, tuned) = (
            bundle.path("rootfs/etc/ld.so.cache"),
            bundle.path("libraries/glibc-hwcaps/x86-64-v2"),
        );
        fs::create_dir_all(&tuned).unwrap();
        let compile = Command::new("cc")
            .args(["-shared", "-xc", "/dev/null", "-o"])
            .arg(tuned.join("libtuned.so"))
            .status();
        assert!(compile.unwrap().success());
        let mut ldconfig = Command::new("/sbin/ldconfig");
        ldconfig.args(["-X", "-i", "-c", format, "-C"]).arg(&cache).arg(bundle.path("libraries"));
        assert!(ldconfig.output().unwrap().status.success());
        // glibc itself cannot name a tuned library in the legacy format.
        let comparable = |cache| {
            entries(cache)
                .into_iter()
                .filter(|line| format == "new" || !line.contains("libtuned"))
                .collect::<Vec<_>>()
        };
        let before = comparable(&cache);

        bundle.succeed();
        bundle.succeed();
        let (added, kept): (Vec<_>, Vec<_>) = comparable(&cache)
            .into_iter()
            .partition(|line| line.ends_with("=> /usr/lib/driver/libx.so.1"));
        assert_eq!((added.len(), kept), (1, before));
        assert_eq!(
            bundle.path("rootfs/usr/lib/driver/libx.so.1").read_link().unwrap(),
            Path::new("libx.so.5.5")
        );
    }
}

#[test]
fn a_cache_that_is_garbage_or_a_fifo_is_replaced() {
    let bundle = Bundle::new();
    let cache = bundle.path("rootfs/etc/ld.so.cache");
    assert!(Command::new("mkfifo").arg(&cache).status().unwrap().success());
    bundle.succeed();
    assert_eq!(entries(&cache).len(), 1);
    fs::write(&cache, b"glibc-ld.so.cache1.1\xff\xff\xff\xff").unwrap();
    bundle.succeed();
    assert_eq!(entries(&cache).len(), 1);
}

#[test]
fn no_symlink_on_any_path_leads_out_of_the_root() {
    for path in [
        "etc",
        "etc/ld.so.cache",
        "etc/ld.so.conf.d",
        "etc/ld.so.conf.d/00-polydra.conf",
        "usr",
        "usr/lib/driver",
        "usr/lib/driver/libx.so.1",
    ] {
        for target in [
            "ABSOLUTE",
            "ABSOLUTE/file",
            "../../../../../../../../..ABSOLUTE",
            "/proc/self/rootABSOLUTE",
            "../outside",
        ] {
            let bundle = Bundle::new();
            let (outside, link) = (bundle.path("outside"), bundle.path("rootfs").join(path));
            fs::create_dir(&outside).unwrap();
            fs::write(outside.join("file"), "precious").unwrap();
            fs::remove_dir(bundle.path("rootfs/etc")).unwrap();
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(target.replace("ABSOLUTE", outside.to_str().unwrap()), link).unwrap();

            let output = bundle.run();
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.success() || error.contains("leads to nothing inside the image"),
                "{path} -> {target}: {error}"
            );
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{path} -> {target}");
            assert_eq!(
                fs::read_to_string(outside.join("file")).unwrap(),
                "precious",
                "{path} -> {target}"
            );
        }
    }
}

#[test]
fn a_volume_that_lands_on_dev_or_on_the_root_is_not_written() {
    for (place, is_refused) in [("/data", false), ("/dev", true), ("/", true)] {
        let bundle = Bundle::new();
        fs::create_dir_all(bundle.path("volume/x")).unwrap();
        fs::remove_dir(bundle.path("rootfs/etc")).unwrap();
        symlink("/dev/x", bundle.path("rootfs/etc")).unwrap();

        let output = bundle.run_with_volume_at(place);
        let error = String::from_utf8_lossy(&output.stderr);
        let outcome = (!output.status.success(), error.contains("is on a volume"));
        assert_eq!(outcome, (is_refused, is_refused), "{place}: {error}");
        let count = |dir| fs::read_dir(bundle.path(dir)).unwrap().count();
        assert_eq!((count("volume"), count("volume/x")), (1, 0), "{place}");
    }
}
