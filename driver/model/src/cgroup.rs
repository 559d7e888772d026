//! A cgroup of the host's unified hierarchy, which is cgroup v2.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use crate::Host;
use crate::fact::{fact, field, read_fact};

const MOUNT: &str = "/sys/fs/cgroup";

/// One cgroup, which need not exist. Every method but [`dir`](Self::dir) blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    root: PathBuf,
    dir: PathBuf,
}

impl Cgroup {
    /// The root cgroup, or `None` if the host does not use cgroup v2.
    pub fn root(host: &Host) -> Option<Self> {
        let root = host.path(MOUNT);
        root.join("cgroup.controllers").exists().then(|| Self { dir: root.clone(), root })
    }

    /// The cgroup with this name, such as `/kubepods/pod1/main`. `None` for the root cgroup, which
    /// takes no limit, and for a name that leads out of the hierarchy.
    pub fn named(host: &Host, name: &str) -> Option<Self> {
        let below = Path::new(name.strip_prefix('/').filter(|below| !below.is_empty())?);
        let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
        let root = host.path(MOUNT);
        is_inside.then(|| Self { dir: root.join(below), root })
    }

    /// The name of a process's cgroup, given the content of its `/proc/PID/cgroup`.
    pub fn name_in(proc_cgroup: &str) -> Option<&str> {
        proc_cgroup.lines().find_map(|line| line.strip_prefix("0::"))
    }

    /// Whether a container could change the files of its own cgroup, by mounting it anew in a user
    /// namespace. The mount option `nsdelegate`, which systemd sets, prevents that.
    pub fn is_open_to_containers(host: &Host) -> bool {
        let mounts = fact(&host.path("/proc/1/mounts")).unwrap_or_default();
        mounts.lines().any(|mount| {
            let mut fields = mount.split(' ').skip(2);
            let (kind, options) = (fields.next(), fields.next().unwrap_or_default());
            kind == Some("cgroup2") && !options.split(',').any(|option| option == "nsdelegate")
        })
    }

    /// Where this process sees the cgroup's files.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether any process is in the cgroup or below it. One that does not exist has none.
    pub fn is_populated(&self) -> io::Result<bool> {
        let events = read_fact(&self.dir.join("cgroup.events"))?;
        Ok(events.is_some_and(|events| field(&events, "populated", ' ') != Some("0")))
    }

    /// Whether the hierarchy has this controller.
    pub fn can_have(&self, controller: &str) -> bool {
        lists(&self.root.join("cgroup.controllers"), controller)
    }

    /// Gives the cgroup the files of a controller, if the hierarchy has it.
    ///
    /// Every ancestor must pass the controller on. Neither systemd nor the kubelet does so for a
    /// controller that it does not know.
    pub fn enable(&self, controller: &str) -> io::Result<()> {
        if !self.can_have(controller) {
            return Ok(());
        }
        let ancestors = self.dir.ancestors().skip(1).take_while(|dir| dir.starts_with(&self.root));
        for dir in Vec::from_iter(ancestors).into_iter().rev() {
            let control = dir.join("cgroup.subtree_control");
            if !lists(&control, controller) {
                let mut control = File::options().write(true).open(control)?;
                control.write_all(format!("+{controller}").as_bytes())?;
            }
        }
        Ok(())
    }

    /// Creates the cgroup, runs `work`, and removes the cgroup again. Processes take turns at this.
    pub fn while_it_exists<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let turn = File::open(&self.root)?;
        turn.lock()?;
        fs::create_dir_all(&self.dir)?;
        let outcome = work();
        fs::remove_dir(&self.dir).map(|()| outcome)
    }
}

fn lists(file: &Path, controller: &str) -> bool {
    fact(file).is_some_and(|names| names.split(' ').any(|name| name == controller))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_below_the_root_is_a_cgroup_that_can_be_limited() {
        let host = Host::new("/host");
        let name = Cgroup::name_in("4:memory:/other\n0::/kubepods/a:b.scope\n").unwrap();
        let cgroup = Cgroup::named(&host, name).unwrap();
        assert_eq!(cgroup.dir(), Path::new("/host/sys/fs/cgroup/kubepods/a:b.scope"));
        for name in ["/", "", "kubepods", "/../other", "/a/../..", "//etc"] {
            assert_eq!(Cgroup::named(&host, name), None, "{name}");
        }
    }
}
