//! The reset of a whole chip, and what AWS prescribes for a chip's faults.

use polydra_model::host::fact;
use polydra_model::{Host, HostError, Remedy, ResetSteps, ResetTarget, Resetting};

use super::Neuron;

/// What the file `reset` reads.
const IN_RESET: &str = "0";
const READY: &str = "1";

impl Resetting for Neuron {
    fn remedy(&self, code: &str) -> Option<Remedy> {
        match code {
            "reset-2" => Some(Remedy::Reset),
            "mem-ecc-repairable-uncorrected" => Some(Remedy::Reboot),
            "mem-ecc-uncorrected" => Some(Remedy::Replacement),
            _ => None,
        }
    }

    fn spares_open_devices(&self) -> bool {
        true
    }

    /// The write succeeds even if the driver skips the reset, so only a change of state shows one.
    fn reset(
        &self,
        host: &Host,
        targets: &[ResetTarget],
        steps: &dyn ResetSteps,
    ) -> Result<(), HostError> {
        let chip = self.chip_named(host, targets.first().map_or("", |target| &target.name))?;
        let file = chip.reset_file().ok_or_else(|| HostError::new("its driver has no reset"))?;
        let before = fact(&file);
        steps.write(&file, "1")?;
        if fact(&file) == before {
            return Err(HostError::new(
                "its driver skipped the reset, as it does for an open chip",
            ));
        }
        steps.wait_until(&|| fact(&file).is_some_and(|state| state != IN_RESET))?;
        match fact(&file).unwrap_or_default().as_str() {
            READY => Ok(()),
            state => Err(HostError::new(format!("its file `reset` reads {state:?}"))),
        }
    }
}
