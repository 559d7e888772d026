//! kubectl finds a plugin by its file's name, so these programs are `polydra` under another.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// Becomes the `polydra` beside this program, or else the one on the path.
pub fn as_polydra(name: &str) -> ExitCode {
    let beside = std::env::current_exe().map(|own| own.with_file_name("polydra"));
    let program = beside.ok().filter(|path| path.exists()).unwrap_or_else(|| "polydra".into());
    let error = Command::new(&program).arg0(name).args(std::env::args_os().skip(1)).exec();
    eprintln!("{name}: cannot run {}: {error}", program.display());
    ExitCode::FAILURE
}
