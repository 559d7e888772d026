//! The limit on memory, on a part of this machine's real cgroup v2 hierarchy.

use polydra_sim::nvidia::{self, Gpu, Layout};

use crate::*;

const LIMITING_DRIVER: &str = "615.71.09";

/// A host with one GPU, and the cgroup that stands for its root cgroup.
struct Limiting {
    host: Host,
    root: PathBuf,
}

impl Limiting {
    /// Returns `None` if this is not root, or if the machine has no cgroup v2.
    fn new(driver: &str) -> Option<Self> {
        let host = Host::simulate("h100x8")?;
        let tree = Tree::create(host.tree.root()).unwrap();
        nvidia::install(&tree, &[Gpu::h100(0x18, 2)], Layout::Host, driver).unwrap();
        tree.symlink("proc/1/ns/pid", "pid:[4026531836]").unwrap();
        std::fs::create_dir_all(tree.path("sys/fs/cgroup")).unwrap();
        let mut mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new).into_iter();
        let mount = mounts.find(|mount| mount.join("cgroup.controllers").exists())?;
        let root = mount.join(format!("polydra-test{}", host.dir.path().file_name()?.display()));
        std::fs::create_dir(&root).unwrap();
        Some(Self { host, root })
    }

    /// Mounts the cgroup with these options, in a mount namespace that ends with the command.
    fn verify(&self, options: &str) -> Verified {
        let script = format!(r#"mount --bind -o {options} "$1" "$2" && shift 2 && exec "$@""#);
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", &script, "sh"]).arg(&self.root);
        command.arg(self.host.tree.path("sys/fs/cgroup")).arg(env!("CARGO_BIN_EXE_polydra"));
        let verified = Verified::by(&mut self.host.set_up(command, &[]));
        let mut entries = self.root.read_dir().unwrap();
        assert!(entries.all(|entry| !entry.unwrap().path().is_dir()), "a cgroup is left");
        assert_eq!(self.host.temporary_files(), 0);
        verified
    }
}

impl Drop for Limiting {
    fn drop(&mut self) {
        drop(std::fs::remove_dir(&self.root));
    }
}

macro_rules! limiting {
    ($driver:expr) => {
        match Limiting::new($driver) {
            Some(limiting) => limiting,
            None => return polydra_sim::skipped("this needs root and cgroup v2"),
        }
    };
}

#[test]
fn a_limit_passes_only_if_it_grants_what_is_within_it_and_refuses_the_rest() {
    let limiting = limiting!(LIMITING_DRIVER);
    let verified = limiting.verify("rw");
    verified.assert_success();
    verified.assert(FIRST, "limit", "passed", "it gets 512 MiB, and 2048 MiB more is refused");
    let changes = nvidia::journal(&limiting.host.tree);
    let [.., set, cleared] = &changes[..] else { panic!("{changes:?}") };
    assert!(set.ends_with(" 2048") && cleared.ends_with(" 0"), "{changes:?}");

    for (fault, detail) in [
        ("cuMemAlloc_v2 corrupt", "the limit does not hold"),
        ("cuMemAlloc_v2 2", "it cannot have 512 MiB: cuMemAlloc_v2 gives CUDA_ERROR_OUT_OF_MEMORY"),
    ] {
        limiting.host.set_cuda_faults(fault);
        limiting.verify("rw").assert(FIRST, "limit", "failed", detail);
    }
    limiting.host.set_cuda_faults("");
    nvidia::set_faults(&limiting.host.tree, "nvmlDeviceGetMemoryLimits 3").unwrap();
    limiting.verify("rw").assert(FIRST, "limit", "failed", "did not apply it");
}

#[test]
fn a_host_that_cannot_limit_says_why_and_does_not_fail() {
    let (old, new) = (limiting!(nvidia::VERSION), limiting!(LIMITING_DRIVER));
    let read_only = new.verify("ro");
    assert!(read_only.report["notes"].to_string().contains("Read-only"), "{read_only:?}");
    for (verified, reason) in [
        (old.verify("rw"), "discovery found no way"),
        (new.host.verify(&[]), "the host has no cgroup v2"),
        (read_only, "discovery found no way"),
    ] {
        verified.assert_success();
        verified.assert(FIRST, "limit", "notTried", reason);
    }
}
