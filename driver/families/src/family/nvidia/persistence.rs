//! NVIDIA's persistence daemon, which keeps every GPU open and so keeps it from being unbound.

use polydra_model::pci::Address;
use polydra_model::vfio::{Detaching, HostCommand};
use polydra_model::{Host, HostError};

use super::Nvidia;
use super::nvml::Call;

impl Detaching for Nvidia {
    fn daemon(&self) -> &'static str {
        "nvidia-persistenced"
    }

    /// The program looks for the daemon's socket under `/`, so it must run in the driver's root.
    fn detach_command(&self, host: &Host, address: Address) -> Result<HostCommand, HostError> {
        let words = ["nvidia-smi", "-i", &address.to_string(), "-pm", "0"].map(str::to_owned);
        Ok(HostCommand { root: self.install(host)?.root, words: words.into() })
    }

    /// The daemon cannot take a GPU back, so the kernel driver's own persistence mode replaces it.
    fn reattach(&self, address: Address) -> Result<(), HostError> {
        let persisted = self.nvml.call(address, Call::Persist, self.nvml.timeout);
        persisted.map_err(|failure| HostError::new(failure.to_string()))
    }
}
