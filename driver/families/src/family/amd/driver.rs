//! The family's name, its kernel driver, and the render node that the driver gives each GPU.

use polydra_model::{HostError, pci};

pub const NAME: &str = "amd";
pub const VENDOR_ID: u16 = 0x1002;
pub const KERNEL_DRIVER: &str = "amdgpu";
pub const NO_RENDER_NODE: &str = "amdgpu has not created its render node";

pub fn render_node(function: &pci::Function) -> Result<String, HostError> {
    let render = function.drm_nodes().into_iter().find(|name| name.starts_with("renderD"));
    render.ok_or_else(|| HostError::new(NO_RENDER_NODE))
}
