//! How long each process has a GPU before the next. NVML has no call for it, so `nvidia-smi` sets
//! it.

use std::io::Read;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use polydra_model::{ClaimSetting, Host};

use crate::family::nvidia::install::Install;
use crate::family::nvidia::smi;

pub const DEFAULT: &str = "default";
/// The values are in the order of `nvidia-smi`'s numbers.
pub const SETTING: ClaimSetting = ClaimSetting {
    name: "timeSlice",
    values: &[DEFAULT, "short", "medium", "long"],
    is_device_wide: true,
    is_for_admins: false,
};

pub fn set(
    host: &Host,
    install: &Install,
    uuid: &str,
    length: &str,
    within: Duration,
) -> Result<(), String> {
    let number = SETTING.values.iter().position(|value| *value == length);
    let number = number.ok_or_else(|| format!("expected one of {}", SETTING.values.join(", ")))?;
    let mut child = (smi::command(host, install).map_err(|cause| cause.to_string())?)
        .args(["compute-policy", "-i", uuid, "--set-timeslice", &number.to_string()])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|cause| format!("cannot run nvidia-smi: {cause}"))?;
    let deadline = Instant::now() + within;
    while Instant::now() < deadline {
        match child.try_wait().map_err(|cause| format!("cannot wait for nvidia-smi: {cause}"))? {
            None => thread::sleep(Duration::from_millis(5)),
            Some(status) if status.success() => return Ok(()),
            Some(status) => {
                let mut said = String::new();
                drop(child.stdout.take().map(|out| out.take(512).read_to_string(&mut said)));
                return Err(format!("nvidia-smi ended with {status}: {}", said.trim()));
            }
        }
    }
    // It may be stuck in the kernel, so another thread waits for it.
    drop(child.kill());
    drop(thread::Builder::new().spawn(move || child.wait()));
    Err(format!("nvidia-smi did not end within {} s", within.as_secs()))
}
