//! A family's functions on the PCI bus, and their nodes.

use std::path::Path;

use polydra_model::host::numbered;
use polydra_model::pci::{self, Function};
use polydra_model::{Device, Discovery, Edits, Family, Host, HostError, Memory, Ownership};

/// The family's PCI functions that are bound to one of `drivers`. Each of its other functions is
/// added to `found` as a problem.
pub fn bound(
    family: &(impl Family + Ownership),
    host: &Host,
    drivers: &[&str],
    found: &mut Discovery,
) -> Vec<Function> {
    let owned = pci::functions(host).into_iter().filter(|function| family.owns_function(function));
    let (bound, unbound): (Vec<_>, Vec<_>) =
        owned.partition(|function| function.is_bound_to(drivers));
    for function in unbound {
        let cause = format!("it is not bound to the {} driver", drivers.join(" or "));
        found.withhold(&Device::on_pci(family.name(), function.address), cause);
    }
    bound
}

/// Reads the device's function again, and fails if it has left the bus or its driver.
pub fn function_of(host: &Host, device: &Device, drivers: &[&str]) -> Result<Function, HostError> {
    function_at(host, device.address, drivers)
}

/// As [`function_of`], for a device of which only the address is at hand.
pub fn function_at(
    host: &Host,
    address: Option<pci::Address>,
    drivers: &[&str],
) -> Result<Function, HostError> {
    let function = address.and_then(|address| {
        if pci::has_bus(host) {
            return pci::function(host, address);
        }
        pci::functions(host).into_iter().find(|function| function.address == address)
    });
    function.filter(|function| function.is_bound_to(drivers)).ok_or_else(|| {
        HostError::new(format!(
            "it is no longer on the PCI bus with the {} driver",
            drivers.join(" or ")
        ))
    })
}

/// The `N` of the function's `accel<N>`. All vendors draw on the same numbers.
pub fn accel_number(function: &Function) -> Option<u32> {
    numbered(&function.dir.join("accel"), "accel").first().copied()
}

/// A function of which only the PCI IDs are known. `listed` is its model and its memory in GiB, if
/// the family's table has them.
pub fn identified(
    family: &str,
    vendor: &str,
    function: &Function,
    listed: Option<(&str, Option<u32>)>,
) -> Device {
    let (model, gib) = listed.unwrap_or_default();
    Device {
        vendor: vendor.into(),
        model: model.into(),
        memory: Memory::on_board(None, gib),
        ..Device::on_pci(family, function.address)
    }
}

/// Adds a `by-path` link for each DRM node. User-space drivers read them, and need real links.
pub fn link_by_path(edits: &mut Edits, address: pci::Address) {
    for node in &edits.nodes {
        let Some(name) = node.container_path.strip_prefix("/dev/dri").ok().and_then(Path::to_str)
        else {
            continue;
        };
        let role = if name.starts_with("card") { "card" } else { "render" };
        let link = format!("/dev/dri/by-path/pci-{address}-{role}");
        edits.files.links.insert(link.into(), format!("../{name}").into());
    }
}
