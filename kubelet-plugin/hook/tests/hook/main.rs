//! Runs the built hook in namespaces like a container's. The end-to-end suite also runs it under a
//! real container runtime.

#![cfg(test)]

mod files;
mod image_override;
mod limits;
mod properties;
mod shares;
mod variables;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const HOOK: &str = env!("CARGO_BIN_EXE_polydra-hook");

/// An OCI bundle. The image is in `rootfs`, and the host's files are in `host`.
struct Bundle(TempDir);

fn libraries() -> Value {
    json!({
        "dir": "/usr/lib/driver",
        "files": {"libx.so.5.5": {"host": "/libx", "names": ["libx.so.1"]}},
        "imageOverride": {
            "dir": "/opt/compat", "prefix": "libx.so.", "note": ".note.suits",
            "hostVersion": "5.5", "rule": {"listsHostIn": "driver"},
        },
    })
}

impl Bundle {
    fn new() -> Self {
        let bundle = Self(tempfile::tempdir().unwrap());
        for dir in ["rootfs/etc", "rootfs/proc", "volume"] {
            fs::create_dir_all(bundle.path(dir)).unwrap();
        }
        bundle.write("host/libx", "the host's library");
        bundle.configure(json!({}));
        bundle
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn configure(&self, mut config: Value) {
        config["root"] = json!({"path": "rootfs"});
        self.write("config.json", config.to_string());
    }

    fn run(&self) -> Output {
        self.call("", ("link-libraries", &libraries()), "")
    }

    /// Runs the hook with a `/dev` as a runtime makes it, and `volume` then mounted at `place`.
    fn run_with_volume_at(&self, place: &str) -> Output {
        let mounts = json!([{"destination": "/dev", "type": "tmpfs"}, {"destination": "/data"}]);
        self.configure(json!({"mounts": mounts}));
        let before = format!(
            "mkdir rootfs/dev rootfs/data; mount -t tmpfs none rootfs/dev; mkdir rootfs/dev/x
             mount --bind volume rootfs{place}"
        );
        self.call(&before, ("link-libraries", &libraries()), "")
    }

    /// Runs the hook between two scripts, in a mount namespace with a root and a `/proc` as a
    /// runtime makes them. Both scripts can call `hook` themselves.
    ///
    /// `LD_PRELOAD` proves that the hook is static: a dynamic loader would complain of it.
    fn call(&self, before: &str, (verb, argument): (&str, &Value), after: &str) -> Output {
        let script = format!(
            r#"hook() {{
                echo "{{\"bundle\": \"$PWD\", \"pid\": $$}}" |
                    LD_PRELOAD=/absent.so "$HOOK" "$VERB" "$JSON" "$PWD/host"
            }}
            mount --bind rootfs rootfs; mount -t tmpfs none rootfs/proc
            {before}
            hook
            {after}"#
        );
        let mut shell = Command::new("unshare");
        shell.args(["-rm", "sh", "-ec", &script]).current_dir(self.0.path());
        shell.envs([("HOOK", HOOK), ("VERB", verb), ("JSON", &argument.to_string())]);
        shell.output().unwrap()
    }

    #[track_caller]
    fn succeed(&self) {
        printed(&self.run());
    }
}

/// Asserts that the run succeeded with nothing on standard error, and returns its standard output.
#[track_caller]
fn printed(output: &Output) -> String {
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.success(), error.as_ref()), (true, ""));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

#[track_caller]
fn assert_refusal(output: &Output, expected: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && error.contains(expected), "{error}");
}

/// Returns the entries of a linker cache, as glibc's own tool reads them.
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

            bundle.succeed();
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
    for place in ["/data", "/dev", "/"] {
        let bundle = Bundle::new();
        fs::create_dir_all(bundle.path("volume/x")).unwrap();
        fs::remove_dir(bundle.path("rootfs/etc")).unwrap();
        symlink("/dev/x", bundle.path("rootfs/etc")).unwrap();

        let output = bundle.run_with_volume_at(place);
        match place {
            "/" => assert_refusal(&output, "is on a volume"),
            _ => drop(printed(&output)),
        }
        let count = |dir| fs::read_dir(bundle.path(dir)).unwrap().count();
        assert_eq!((count("volume"), count("volume/x")), (1, 0), "{place}");
    }
}

#[test]
fn libraries_move_out_of_a_volumes_way() {
    let bundle = Bundle::new();
    let before = "mkdir -p rootfs/usr/lib; mount --bind volume rootfs/usr/lib";
    let after = "cat rootfs/.polydra/usr/lib/driver/libx.so.1; ls volume";
    let output = bundle.call(before, ("link-libraries", &libraries()), after);
    assert_eq!(printed(&output), "the host's library");
    let cached = entries(&bundle.path("rootfs/etc/ld.so.cache"));
    assert!(cached[0].ends_with("=> /.polydra/usr/lib/driver/libx.so.1"), "{cached:?}");
}

#[test]
fn with_a_volume_at_etc_the_loaders_default_directories_get_links() {
    let (bundle, arch) = (Bundle::new(), std::env::consts::ARCH);
    bundle.write(&format!("rootfs/lib/ld-musl-{arch}.so.1"), "");
    let output = bundle.call(
        "mount --bind volume rootfs/etc",
        ("link-libraries", &libraries()),
        "ls volume",
    );
    assert_eq!(printed(&output), "");
    for dir in [&format!("lib/{arch}-linux-gnu"), "lib64", "local/lib"] {
        let target = bundle.path(&format!("rootfs/usr/{dir}/libx.so.1")).read_link().unwrap();
        assert_eq!(target, Path::new("/usr/lib/driver/libx.so.1"));
    }
}

#[test]
fn musls_path_keeps_its_defaults_or_the_images_own() {
    let arch = std::env::consts::ARCH;
    let path = format!("rootfs/etc/ld-musl-{arch}.path");
    for (images, kept) in [(None, "/lib\n/usr/local/lib\n/usr/lib\n"), (Some("/a:/b"), "/a\n/b\n")]
    {
        let bundle = Bundle::new();
        bundle.write(&format!("rootfs/lib/ld-musl-{arch}.so.1"), "");
        images.into_iter().for_each(|text| bundle.write(&path, text));
        printed(&bundle.call("hook", ("link-libraries", &libraries()), ""));
        let written = fs::read_to_string(bundle.path(&path)).unwrap();
        assert_eq!(written, format!("{kept}/usr/lib/driver\n"));
    }
    let glibc = Bundle::new();
    glibc.succeed();
    assert!(!glibc.path(&path).exists());
}

#[test]
fn a_sandbox_is_refused_libraries_and_nothing_is_mounted_beside_it() {
    let bundle = Bundle::new();
    let output = bundle.call("umount rootfs/proc", ("link-libraries", &libraries()), "");
    assert_refusal(&output, "a sandboxed runtime");
    let facts = json!({"runMounts": {"/run/facts": "/libx"}});
    let output = bundle.call("umount rootfs/proc", ("create-files", &facts), "ls rootfs");
    assert_eq!((output.status.success(), &output.stdout[..]), (true, &b"etc\nproc\n"[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("left out"));
}

#[test]
fn a_container_whose_loader_could_not_find_the_libraries_is_refused_with_the_cure() {
    let before =
        "mkdir -p rootfs/usr; mount --bind volume rootfs/usr; mount --bind volume rootfs/etc";
    let bundle = Bundle::new();
    let run = || bundle.call(before, ("link-libraries", &libraries()), "");
    assert_refusal(&run(), "add /.polydra/usr/lib/driver to LD_LIBRARY_PATH");
    bundle.configure(json!({"process": {"env": ["LD_LIBRARY_PATH=/a:/.polydra/usr/lib/driver"]}}));
    printed(&run());

    let bundle = Bundle::new();
    fs::create_dir_all(bundle.path("rootfs/usr/lib/driver/libx.so.1")).unwrap();
    assert_refusal(&bundle.run(), "libx.so.1 is another kind of file");
}
