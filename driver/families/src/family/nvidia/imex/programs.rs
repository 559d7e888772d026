//! The two programs of IMEX.

use std::path::PathBuf;

use polydra_model::service::Step;
use polydra_model::{Host, HostError};

use crate::family::nvidia::edits;
use crate::family::nvidia::install::Install;

pub const DAEMON: &str = "nvidia-imex";
pub const CONTROL: &str = "nvidia-imex-ctl";

/// The host's path of one of the programs.
pub fn find(host: &Host, install: &Install, name: &str) -> Result<PathBuf, HostError> {
    let found = edits::program(host, install, name);
    found.ok_or_else(|| HostError::new(format!("{name} is not installed with the driver")))
}

/// Asks a daemon whether it is ready. The answer says nothing of its peers. `to_reach` are the
/// arguments that tell the control program where the daemon is.
pub fn ask_if_ready(control: PathBuf, to_reach: Vec<String>) -> Step {
    let args = ["-q".to_owned()].into_iter().chain(to_reach).collect();
    Step { program: control, args, answers: vec!["READY".into()], ..Step::default() }
}
