//! `polydra-hook`, which the runtime runs on the host.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use polydra_model::{Edits, Files};
use serde::Serialize;

use super::spec::Hook;

const NAME: &str = "polydra-hook";

/// Copies the hook from beside this program to the plugin directory, which the host sees too.
pub fn install(plugin_dir: &Path) -> Result<PathBuf> {
    let source = std::env::current_exe().context("cannot find this program")?.with_file_name(NAME);
    let program = fs::read(&source).with_context(|| {
        format!("cannot read {}; install {NAME} beside polydra-node", source.display())
    })?;
    let target = plugin_dir.join(NAME);
    if fs::read(&target).ok().as_ref() != Some(&program) {
        let replace = || {
            let mut new = tempfile::NamedTempFile::new_in(plugin_dir)?;
            new.write_all(&program)?;
            new.as_file().set_permissions(Permissions::from_mode(0o755))?;
            // Closed first: a program that is open for writing cannot be run.
            anyhow::Ok(new.into_temp_path().persist(&target)?)
        };
        replace().with_context(|| format!("cannot install {}", target.display()))?;
    }
    Ok(target)
}

/// The calls that these edits need. Files come first, since they may be names of libraries.
pub fn calls(path: &Path, edits: &Edits) -> Result<Vec<Hook>> {
    let mut hooks = Vec::new();
    if !edits.interfaces.is_empty() {
        // Only at this stage does a hook run in the host's network.
        hooks.push(call(path, "createRuntime", "lend-interfaces", &edits.interfaces)?);
    }
    if edits.files != Files::default() {
        hooks.push(call(path, "createContainer", "create-files", &edits.files)?);
    }
    for libraries in &edits.libraries {
        hooks.push(call(path, "createContainer", "link-libraries", libraries)?);
    }
    Ok(hooks)
}

fn call(path: &Path, stage: &'static str, verb: &str, argument: &impl Serialize) -> Result<Hook> {
    Ok(Hook {
        hook_name: stage,
        path: path.to_owned(),
        args: vec![NAME.into(), verb.into(), serde_json::to_string(argument)?],
        // Given no environment, a hook inherits the container's.
        env: ["PATH="],
        timeout: 30,
    })
}
