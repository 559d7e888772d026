//! kubectl finds a plugin by its file name, so these programs run `polydra` under another name.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// Replaces this process with the `polydra` beside this program, or else with the one on the
/// `PATH`. It returns only if that fails.
pub fn as_polydra(name: &str) -> ExitCode {
    let beside = std::env::current_exe().map(|launcher| launcher.with_file_name("polydra"));
    let program = beside.ok().filter(|path| path.exists()).unwrap_or_else(|| "polydra".into());
    let error = Command::new(&program).arg0(name).args(std::env::args_os().skip(1)).exec();
    eprintln!("{name}: cannot run {}: {error}", program.display());
    ExitCode::FAILURE
}
