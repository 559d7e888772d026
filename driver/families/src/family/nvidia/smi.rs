//! `nvidia-smi`, for the changes that NVML has no call for.

use std::process::Command;

use polydra_model::{Host, HostError};

use super::edits;
use super::install::Install;

/// The driver's own program, with no arguments yet.
pub fn command(host: &Host, install: &Install) -> Result<Command, HostError> {
    let program = edits::program(host, install, "nvidia-smi");
    let program = program
        .ok_or_else(|| HostError::new("the driver has no nvidia-smi, which alone can do it"));
    let mut command = Command::new(host.path(program?));
    // Our own linker path lacks the driver.
    command.env("LD_PRELOAD", host.path(&install.nvml));
    Ok(command)
}
