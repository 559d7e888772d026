//! Watches which pods of a node have which NVIDIA GPUs. It asks only the kernel, so no record of
//! the agent's, the kubelet's or the runtime's can mislead it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Node, state_dir};

const PERIOD: Duration = Duration::from_millis(150);
const CAP_SYS_ADMIN: u64 = 1 << 21;

/// Samples until it is dropped.
pub struct Observer(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    pods: BTreeSet<String>,
    double_grants: BTreeSet<String>,
}

impl Observer {
    pub fn start(node: Node) -> Self {
        let init = fs::read_to_string(state_dir().join(format!("{}.pid", node.name))).unwrap();
        let procfs = PathBuf::from(format!("/proc/{}/root/proc", init.trim()));
        let seen = Arc::<Mutex<Seen>>::default();
        let wanted = Arc::downgrade(&seen);
        std::thread::spawn(move || {
            while let Some(seen) = wanted.upgrade() {
                sample(&procfs, &mut seen.lock().unwrap());
                std::thread::sleep(PERIOD);
            }
        });
        Self(seen)
    }

    /// How many pods with this prefix to their names have been seen with a GPU.
    pub fn count(&self, prefix: &str) -> usize {
        self.0.lock().unwrap().pods.iter().filter(|pod| pod.starts_with(prefix)).count()
    }

    /// Each GPU that was seen in two pods at once, as `DEVICE_NODE: POD and POD`.
    pub fn double_grants(&self) -> Vec<String> {
        self.0.lock().unwrap().double_grants.iter().cloned().collect()
    }

    #[track_caller]
    pub fn assert_no_double_grant(&self) {
        assert!(self.count("") > 0, "the observer has seen no GPU in any pod");
        assert_eq!(self.double_grants(), [""; 0], "GPUs were in two pods at once");
    }
}

fn sample(procfs: &Path, seen: &mut Seen) {
    let mut holders = BTreeMap::new();
    for process in fs::read_dir(procfs).unwrap().flatten().map(|entry| entry.path()) {
        let Some(pod) = unprivileged_pod(&process) else { continue };
        for (number, name) in gpus(&process) {
            seen.pods.insert(pod.clone());
            let (other, other_process) =
                holders.entry(number).or_insert_with(|| (pod.clone(), process.clone()));
            // A sample takes time, in which the other pod might have ended.
            if *other != pod && gpus(other_process).contains_key(&number) {
                let (first, second) = ((&*other).min(&pod), (&*other).max(&pod));
                seen.double_grants.insert(format!("{name}: {first} and {second}"));
            }
        }
    }
}

/// The name of the process's pod. It is `None` if the process is privileged, as the node's own
/// processes are, or has yet to run the pod's program.
fn unprivileged_pod(process: &Path) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    // If the kubelet is killed while a container is being created, containerd can leave runc's
    // first process waiting for good, with the container's `/dev`.
    if status.starts_with("Name:\trunc:[") {
        return None;
    }
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapBnd:"))?;
    if u64::from_str_radix(capabilities.trim(), 16).ok()? & CAP_SYS_ADMIN != 0 {
        return None;
    }
    Some(fs::read_to_string(process.join("root/etc/hostname")).ok()?.trim().to_owned())
}

/// The names of the GPUs in the process's `/dev`, by device number.
fn gpus(process: &Path) -> BTreeMap<u64, String> {
    let gpu = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        name.strip_prefix("nvidia")?.parse::<u32>().ok()?;
        let file = entry.metadata().ok().filter(|file| file.file_type().is_char_device())?;
        Some((file.rdev(), name))
    };
    fs::read_dir(process.join("root/dev")).into_iter().flatten().flatten().filter_map(gpu).collect()
}
