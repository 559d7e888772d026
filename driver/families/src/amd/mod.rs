//! AMD GPUs and APUs on the `amdgpu` driver, read from sysfs and the KFD topology. No device is
//! ever opened.

mod discover;
mod kfd;
mod models;

use std::path::Path;

use polydra_model::{Device, DeviceNode, Discovery, Edits, Family, Host, HostError, pci};

const NAME: &str = "amd";
const KERNEL_DRIVER: &str = "amdgpu";

pub struct Amd;

impl Family for Amd {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host) -> Discovery {
        discover::discover(host)
    }

    /// No `*_VISIBLE_DEVICES`: ROCm numbers the GPUs whose render nodes it can open, so a host
    /// index would be wrong in the container.
    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let function = device.address.and_then(|address| pci::function(host, address));
        let function = function
            .filter(|function| function.driver.as_deref() == Some(KERNEL_DRIVER))
            .ok_or_else(|| {
                HostError::new("it is no longer on the PCI bus with the amdgpu driver")
            })?;
        if let Some(mode) = discover::partition_mode(&function) {
            return Err(HostError::new(format!("it has been split into {mode} partitions")));
        }
        let find = |name: &str| DeviceNode::find(host, Path::new("/"), &format!("dri/{name}"));
        let mut nodes = vec![find(&render_node(&function)?)?];
        let cards = function.drm_nodes().into_iter().filter(|name| name.starts_with("card"));
        nodes.extend(cards.filter_map(|name| find(&name).ok()));
        Ok(Edits { nodes, ..Edits::default() })
    }

    fn shared_edits(&self, host: &Host, _devices: &[&Device]) -> Result<Edits, HostError> {
        Ok(Edits {
            nodes: vec![DeviceNode::find(host, Path::new("/"), "kfd")?],
            ..Edits::default()
        })
    }
}

fn render_node(function: &pci::Function) -> Result<String, HostError> {
    let render = function.drm_nodes().into_iter().find(|name| name.starts_with("renderD"));
    render.ok_or_else(|| HostError::new("amdgpu has not created its render node"))
}
