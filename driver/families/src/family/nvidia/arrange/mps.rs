//! Has a GPU's MPS daemon started and stopped, and keeps its compute mode right around that.
//!
//! The supervisor sets the mode as the daemon comes and goes. The agent sets it only where the
//! supervisor cannot: while there is none, and after the daemon's last holder.

use std::time::Duration;

use polydra_model::ArrangeError::{self, Failed};
use polydra_model::pci::Address;
use polydra_model::service::{self, RunDir, Service};

use super::Arranger;
use crate::family::nvidia::journal::Entry;
use crate::family::nvidia::mps::daemon;
use crate::family::nvidia::nvml::{Call, ComputeMode};

/// A prepare may wait this long twice, once behind the background task, and has 20 seconds.
const WAIT: Duration = Duration::from_secs(8);

impl Arranger<'_> {
    /// Succeeds only if the daemon runs, and the GPU admits nothing but its server.
    pub(super) fn start_mps(
        &mut self,
        address: Address,
        uuid: &str,
        shares: u64,
        entry: &mut Entry,
    ) -> Result<(), ArrangeError> {
        let fail = |cause: String| Failed(format!("its MPS daemon is not running: {cause}"));
        let (host, device) = (self.host, &self.desired.device);
        if !entry.has_mps {
            (entry.has_mps, self.is_changed) = (true, true);
            self.save(entry)?;
        }
        let close = || self.set_compute_mode(address, ComputeMode::Prohibited, None);
        service::unless_supervised(host, close).map_err(fail)?.transpose()?;
        let install = self.install.as_ref().map_err(|cause| fail(cause.to_string()))?;
        let service = daemon::service(host, install, device, uuid, shares).map_err(fail)?;
        let written = Service::file(self.journal, device).write(&serde_json::json!(service));
        written.map_err(|cause| fail(format!("cannot ask for it: {cause}")))?;
        RunDir::of(host, device).await_ready(Some(&service.purpose), WAIT).map_err(fail)?;
        // NVIDIA's own daemon resets the mode as it leaves a node that we have taken over.
        self.set_compute_mode(address, ComputeMode::Exclusive, Some(ComputeMode::Default))
    }

    pub(super) fn end_mps(
        &mut self,
        address: Address,
        entry: &mut Entry,
    ) -> Result<(), ArrangeError> {
        self.stop_mps_daemon()?;
        self.set_compute_mode(address, ComputeMode::Default, None)?;
        (entry.has_mps, self.is_changed) = (false, true);
        self.save(entry)
    }

    pub(super) fn stop_mps_daemon(&self) -> Result<(), ArrangeError> {
        let fail = |cause: String| Failed(format!("cannot stop its MPS daemon: {cause}"));
        let device = &self.desired.device;
        Service::file(self.journal, device).remove().map_err(|cause| fail(cause.to_string()))?;
        RunDir::of(self.host, device).await_end(WAIT).map_err(fail)
    }

    fn set_compute_mode(
        &mut self,
        address: Address,
        mode: ComputeMode,
        only_from: Option<ComputeMode>,
    ) -> Result<(), ArrangeError> {
        let call = Call::SetComputeMode { mode, only_from };
        let is_changed: bool = (self.nvml.call(address, call, self.nvml.timeout))
            .map_err(|cause| Failed(format!("cannot set its compute mode to {mode:?}: {cause}")))?;
        self.is_changed |= is_changed;
        Ok(())
    }
}
