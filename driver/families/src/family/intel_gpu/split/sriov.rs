//! The files through which the kernel enables a GPU's virtual functions.

use polydra_model::host::{fact, link_name, numbered, read_fact};
use polydra_model::pci::{Address, Function};

/// The `partition` of a virtual function. A layout names it once for each function.
pub const PROFILE: &str = "vf";
pub const COUNT_FILE: &str = "sriov_numvfs";

/// The index of each virtual function, and its address if its link can be read.
pub fn virtual_functions(function: &Function) -> Vec<(u32, Option<Address>)> {
    let address = |index| link_name(&function.dir.join(format!("virtfn{index}")))?.parse().ok();
    numbered(&function.dir, "virtfn").into_iter().map(|index| (index, address(index))).collect()
}

/// How many virtual functions are enabled.
pub fn count(function: &Function) -> Result<usize, String> {
    number(function, COUNT_FILE)
}

/// A GPU without SR-IOV lacks these files, and that counts as 0.
fn number(function: &Function, file: &str) -> Result<usize, String> {
    let unreadable = |cause: &dyn std::fmt::Display| format!("cannot read {file}: {cause}");
    let text = read_fact(&function.dir.join(file)).map_err(|cause| unreadable(&cause))?;
    text.map_or(Ok(0), |text| text.parse().map_err(|cause| unreadable(&cause)))
}

/// How many virtual functions a layout asks for, provided that the GPU can have them.
pub fn count_for(function: &Function, layout: &[String]) -> Result<usize, String> {
    if layout.is_empty() {
        return Ok(0);
    }
    let most = number(function, "sriov_totalvfs")?;
    if most == 0 {
        return Err("it has no SR-IOV, or its firmware or driver has that turned off".into());
    }
    if layout.len() > most || layout.iter().any(|profile| profile != PROFILE) {
        return Err(format!(
            "it cannot have [{}]; the valid choices name {PROFILE} 1 to {most} times, once for \
             each virtual function",
            layout.join(", ")
        ));
    }
    if fact(&function.dir.join("sriov_drivers_autoprobe")).is_some_and(|probes| probes == "0") {
        let cause = "no driver would bind to its virtual functions; write 1 to its \
                     sriov_drivers_autoprobe";
        return Err(cause.into());
    }
    Ok(layout.len())
}
