//! `polydra-hook`, which the runtime runs on the host.
//!
//! Each build's copy has a name of its own. A spec therefore goes on naming the hook that knows
//! its arguments, through an upgrade or a rollback.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use polydra_model::HookCall;
use polydra_model::host::entry_names;
use rustix::fs::Access;
use sha2::{Digest, Sha256};

use super::spec::Hook;

const NAME: &str = "polydra-hook";
const COPY_PREFIX: &str = "polydra-hook-";
/// The kernel's limit on one argument of a program.
const MOST_ARGUMENT_BYTES: usize = 128 << 10;

/// The container runtime could not run the hook, so no device that needs it can be given.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{} cannot be run, and this device needs it; mount the kubelet's directory without noexec",
    .0.display()
)]
pub struct CannotRun(PathBuf);

#[derive(Debug)]
pub struct InstalledHook {
    path: PathBuf,
    /// Holds a shared lock, which tells other agents that this copy is in use.
    _lock: File,
}

impl InstalledHook {
    /// Copies the hook from beside this program to the plugin directory, which the host sees too.
    pub fn install(plugin_dir: &Path) -> Result<Self> {
        let source = std::env::current_exe().context("cannot find this program")?;
        let source = source.with_file_name(NAME);
        let program = fs::read(&source).with_context(|| {
            format!("cannot read {}; install {NAME} beside polydra-node", source.display())
        })?;
        Self::of_program(&program, plugin_dir)
    }

    fn of_program(program: &[u8], plugin_dir: &Path) -> Result<Self> {
        let digest: String =
            Sha256::digest(program).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        let path = plugin_dir.join(format!("{COPY_PREFIX}{digest}"));
        let install = || {
            // Read under the lock, so that another agent's sweep cannot remove it afterwards.
            let current = File::open(&path).and_then(|file| file.lock_shared().map(|()| file));
            if fs::read(&path).is_ok_and(|content| content == program) {
                return Ok(current?);
            }
            let mut new = tempfile::NamedTempFile::new_in(plugin_dir)?;
            new.write_all(program)?;
            new.as_file().set_permissions(Permissions::from_mode(0o755))?;
            // Closed first: a program that is open for writing cannot be run.
            let new = new.into_temp_path();
            let lock = File::open(&new)?;
            lock.lock_shared()?;
            new.persist(&path)?;
            anyhow::Ok(lock)
        };
        let lock = install().with_context(|| format!("cannot install {}", path.display()))?;
        Ok(Self { path, _lock: lock })
    }

    /// The agent's mount of the directory has the flags of the host's, so it can tell.
    pub fn check(&self) -> Result<(), CannotRun> {
        rustix::fs::access(&self.path, Access::EXEC_OK).map_err(|_| CannotRun(self.path.clone()))
    }

    pub fn entry(&self, call: HookCall) -> Result<Hook> {
        ensure!(
            call.args.iter().all(|argument| argument.len() < MOST_ARGUMENT_BYTES),
            "the list of its files is longer than {MOST_ARGUMENT_BYTES} bytes"
        );
        Ok(Hook {
            // Only at this stage does a hook run as the host's root whatever the pod's user namespace.
            hook_name: "createRuntime",
            path: self.path.clone(),
            args: [NAME.into()].into_iter().chain(call.args).collect(),
            // Given no environment, a hook inherits the container's.
            env: ["PATH="],
            timeout: 30,
        })
    }

    /// Removes the other builds' copies that no agent runs with and no spec in `cdi_dir` names.
    pub fn remove_unused(&self, cdi_dir: &Path) {
        let Some(dir) = self.path.parent() else { return };
        for name in entry_names(dir).iter().filter(|name| name.starts_with(COPY_PREFIX)) {
            let Ok(copy) = File::open(dir.join(name)) else { continue };
            let may_name_it = |spec: &String| {
                fs::read_to_string(cdi_dir.join(spec)).ok().is_none_or(|text| text.contains(name))
            };
            let specs = || entry_names(cdi_dir).into_iter().filter(|file| file.ends_with(".json"));
            if copy.try_lock().is_ok() && !specs().any(|spec| may_name_it(&spec)) {
                drop(fs::remove_file(dir.join(name)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_stays_while_an_agent_runs_with_it_or_a_spec_names_it() {
        let (dir, specs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let install = |program: &str| InstalledHook::of_program(program.as_bytes(), dir.path());
        let [ours, running, named, unused] =
            ["ours", "running", "named", "unused"].map(|program| install(program).unwrap());
        fs::write(specs.path().join("spec.json"), named.path.to_str().unwrap()).unwrap();
        let paths = [&ours, &running, &named, &unused].map(|hook| hook.path.clone());
        drop((named, unused));

        ours.remove_unused(specs.path());
        assert_eq!(paths.map(|path| path.exists()), [true, true, true, false]);
    }
}
