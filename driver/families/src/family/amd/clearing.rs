//! Clears what a tenant leaves in the compute units: their local data shares and registers.
//!
//! amdgpu wipes a buffer when it is freed, but clears these only with its cleaner shader, which it
//! does not run between two compute processes.

use std::fs::File;
use std::io::{ErrorKind, Write};

use polydra_model::{Clearing, Device, Host, HostError, pci, physical_name};

use super::driver::NAME;
use super::{gpu, kfd};

/// The kernel has this file only for a GPU whose firmware can run the shader.
const FILE: &str = "run_cleaner_shader";

pub struct CleanerShader;

impl Clearing for CleanerShader {
    fn clear(&self, host: &Host, device: &str) -> Result<(), HostError> {
        let (functions, whole_name) = (pci::functions(host), physical_name(device));
        let whole_of = |function: &pci::Function| Device::on_pci(NAME, function.address);
        let function = functions.iter().find(|function| whole_of(function).name == whole_name);
        let function = function.ok_or_else(|| HostError::new("it is no longer on the bus"))?;
        let path = function.dir.join(FILE);
        let failed = |cause| HostError::new(format!("cannot write its {FILE}: {cause}"));
        let mut file = match File::options().append(true).open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            file => file.map_err(failed)?,
        };
        let topology = kfd::read(host);
        let gpu = gpu::join(host, &functions, &topology).remove(&function.address);
        let gpu = gpu.unwrap_or_default();
        let indexes: Vec<u8> = match gpu.partition_mode() {
            None if device == whole_name => vec![0],
            None => Vec::new(),
            Some(mode) => (gpu.partitions(&whole_of(function), mode).into_iter())
                .filter(|(part, _)| device == whole_name || part.name == device)
                .map(|(_, node)| node.location.function)
                .collect(),
        };
        if indexes.is_empty() && device == whole_name {
            return Err(HostError::new("KFD lists none of its partitions"));
        }
        // Each write returns once the shader has run on that partition.
        let run = |index| file.write_all(format!("{index}\n").as_bytes());
        indexes.into_iter().try_for_each(run).map_err(failed)
    }
}
