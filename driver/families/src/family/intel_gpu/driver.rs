//! The family's name, its kernel drivers, and the directory that they give each GPU.

use polydra_model::host::numbered;
use polydra_model::pci;

pub const NAME: &str = "intel-gpu";
pub const VENDOR_ID: u16 = 0x8086;
pub const DRIVERS: &[&str] = &["i915", "xe"];

/// The sysfs directory of the function's `card<N>`, or `None` if the driver has made none.
pub fn card_dir(function: &pci::Function) -> Option<std::path::PathBuf> {
    let drm = function.dir.join("drm");
    numbered(&drm, "card").first().map(|number| drm.join(format!("card{number}")))
}
