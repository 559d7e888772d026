//! Moves PCI functions between their own kernel drivers and VFIO.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use polydra_model::Host;
use polydra_model::host::fact;
use polydra_model::pci::{self, Function};
use polydra_model::vfio::{Binding, HostCommand, is_on_vfio};

use crate::engine::device_steps::{StepError, Steps};

const GENERIC_MODULE: &str = "vfio_pci";

/// Binds each function to VFIO, unless it is there already.
pub fn bind_to_vfio(steps: &Steps, bindings: &[Binding]) -> Result<(), StepError> {
    // A card's audio function depends on its GPU, so it goes first.
    for binding in bindings.iter().rev() {
        let function = pci::function(steps.host, binding.address).ok_or_else(|| {
            let what = format!("find {}", binding.address);
            StepError::Failed { what, cause: "it has left the PCI bus".into() }
        })?;
        if is_on_vfio(&function) {
            continue;
        }
        let driver = load_vfio_driver(steps, &function)?;
        // With the override in place, no other driver can take the function once it is unbound.
        if Binding::of(&function).driver_override.as_ref() != Some(&driver) {
            set_override(steps, &function, &driver)?;
        }
        unbind(steps, &function)?;
        bind(steps, &function, &driver)?;
    }
    Ok(())
}

/// Binds each function as it was. One whose driver is not loaded stays unbound, and the driver
/// takes it when it is loaded.
pub fn restore(steps: &Steps, bindings: &[Binding]) -> Result<(), StepError> {
    for binding in bindings {
        let Some(function) = pci::function(steps.host, binding.address) else { continue };
        let must_leave = is_on_vfio(&function) && function.driver != binding.driver;
        if must_leave {
            unbind(steps, &function)?;
        }
        if Binding::of(&function).driver_override != binding.driver_override {
            // The kernel takes an empty line for no override.
            set_override(steps, &function, binding.driver_override.as_deref().unwrap_or("\n"))?;
        }
        let is_unbound = must_leave || function.driver.is_none();
        let driver = binding.driver.as_ref().filter(|name| driver_dir(steps.host, name).is_dir());
        if let Some(driver) = driver.filter(|_| is_unbound) {
            bind(steps, &function, driver)?;
        }
    }
    Ok(())
}

fn set_override(steps: &Steps, function: &Function, driver: &str) -> Result<(), StepError> {
    let what = format!("choose the driver of {}", function.address);
    steps.write(&function.dir.join("driver_override"), driver, what)
}

fn unbind(steps: &Steps, Function { address, driver, .. }: &Function) -> Result<(), StepError> {
    let Some(driver) = driver else { return Ok(()) };
    let file = driver_dir(steps.host, driver).join("unbind");
    steps.write(&file, &address.to_string(), format!("unbind {address} from {driver}"))
}

fn bind(steps: &Steps, Function { address, .. }: &Function, driver: &str) -> Result<(), StepError> {
    let file = driver_dir(steps.host, driver).join("bind");
    steps.write(&file, &address.to_string(), format!("bind {address} to {driver}"))
}

fn driver_dir(host: &Host, driver: &str) -> PathBuf {
    host.path("/sys/bus/pci/drivers").join(driver)
}

/// Returns the name of the VFIO driver for this function.
fn load_vfio_driver(steps: &Steps, function: &Function) -> Result<String, StepError> {
    let module = variant_module(steps.host, function).unwrap_or_else(|| GENERIC_MODULE.into());
    // A module's name never has a dash, and its driver's name may have them.
    let names = [module.replace('_', "-"), module.clone()];
    let loaded = || names.iter().find(|name| driver_dir(steps.host, name).is_dir()).cloned();
    if let Some(driver) = loaded() {
        return Ok(driver);
    }
    steps.run(&HostCommand { root: "/".into(), words: vec!["modprobe".into(), module.clone()] })?;
    let what = format!("load {module}");
    loaded().ok_or(StepError::Failed { what, cause: "it has registered no PCI driver".into() })
}

/// The module that the kernel lists for passing this very product through. A Grace Hopper GPU, for
/// example, would lack its memory on the generic driver.
fn variant_module(host: &Host, function: &Function) -> Option<String> {
    let release = fact(&host.path("/proc/sys/kernel/osrelease"))?;
    let aliases = host.resolve(format!("/lib/modules/{release}/modules.alias")).ok()?;
    let start = format!("alias vfio_pci:v{:08X}d{:08X}", function.vendor_id?, function.device_id?);
    let mut lines =
        BufReader::new(File::open(host.path(aliases)).ok()?).lines().map_while(Result::ok);
    Some(lines.find(|line| line.starts_with(&start))?.rsplit(' ').next()?.to_owned())
}
