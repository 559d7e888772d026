//! Installs `polydra-hook`, which the runtime runs on the host, and makes the entries that call it.
//!
//! Everything here blocks on the file system.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use polydra_model::HookCall;
use rustix::fs::Access;
use serde::Serialize;

use super::installed::{self, Installed};

const NAME: &str = "polydra-hook";
/// A runtime parses every spec again whenever one changes, so long arguments slow every prepare.
const MAX_INLINE_BYTES: usize = 1024;

/// The container runtime could not run the hook, so no device that needs it can be given.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{} cannot be run, and this device needs it; mount the kubelet's directory without noexec",
    .0.display()
)]
pub struct HookCannotRun(PathBuf);

/// Returns the content of the hook beside this program, after seeing that it runs. A damaged hook
/// would stop every container whose spec named it.
pub fn working_hook() -> Result<Vec<u8>> {
    let path = std::env::current_exe().context("cannot find this program")?.with_file_name(NAME);
    let program = fs::read(&path).with_context(|| {
        format!("cannot read {}; install {NAME} beside polydra-node", path.display())
    })?;
    let run = Command::new(&path).env_clear().output();
    let run = run.with_context(|| format!("cannot run {}", path.display()))?;
    ensure!(
        String::from_utf8_lossy(&run.stderr).contains(HookCall::CREATE_FILES),
        "{} is damaged: it did not print its usage ({})",
        path.display(),
        run.status
    );
    Ok(program)
}

/// An entry of the `hooks` in a CDI spec.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub hook_name: &'static str,
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: [&'static str; 1],
    pub timeout: u32,
}

/// The copy of the hook that this agent's specs name.
#[derive(Debug)]
pub struct InstalledHook {
    dir: PathBuf,
    program: Installed,
    /// The files that hold long arguments, by their content. An argument lists a driver's files, so
    /// all claims on that driver share it.
    lists: Mutex<BTreeMap<String, Installed>>,
}

impl InstalledHook {
    /// Copies the hook from beside this program to the plugin directory, which the host sees too.
    pub fn install(plugin_dir: &Path) -> Result<Self> {
        let program = Installed::new(plugin_dir, &working_hook()?, "", 0o755)?;
        Ok(Self { dir: plugin_dir.into(), program, lists: Mutex::default() })
    }

    /// Checks that the runtime could run the hook. The agent can tell, because its mount of the
    /// directory has the same flags as the host's.
    pub fn check(&self) -> Result<(), HookCannotRun> {
        let path = &self.program.path;
        rustix::fs::access(path, Access::EXEC_OK).map_err(|_| HookCannotRun(path.clone()))
    }

    /// Makes the entry for a call that many claims have in common. A long list of files is passed
    /// in a file, unless that cannot be written.
    pub fn entry(&self, mut call: HookCall) -> Hook {
        if let [verb, json, _] = call.args.as_mut_slice()
            && json.len() > MAX_INLINE_BYTES
            && [HookCall::CREATE_FILES, HookCall::LINK_LIBRARIES].contains(&verb.as_str())
            && let Ok(path) = self.file_with(json)
        {
            *json = path.display().to_string();
        }
        self.inline_entry(call)
    }

    /// Makes an entry that has all its arguments in the spec.
    pub fn inline_entry(&self, call: HookCall) -> Hook {
        Hook {
            // Only at this stage does a hook run as the host's root, whatever the pod's user
            // namespace is.
            hook_name: "createRuntime",
            path: self.program.path.clone(),
            args: [NAME.into()].into_iter().chain(call.args).collect(),
            // Given no environment, a hook inherits the container's.
            env: ["PATH="],
            timeout: 30,
        }
    }

    fn file_with(&self, json: &str) -> Result<PathBuf> {
        let mut lists = self.lists.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(list) = lists.get(json).filter(|list| list.path.exists()) {
            return Ok(list.path.clone());
        }
        let list = Installed::new(&self.dir, json.as_bytes(), "list", 0o644)?;
        let path = list.path.clone();
        lists.insert(json.into(), list);
        Ok(path)
    }

    /// Removes the other builds' copies and the older drivers' lists, once nothing uses them.
    pub fn remove_unused(&self, cdi_dir: &Path) {
        installed::remove_unused(&self.dir, cdi_dir);
    }
}
