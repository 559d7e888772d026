//! A card's hard reset, which also restarts its firmware.

use polydra_model::host::fact;
use polydra_model::{Host, HostError, Remedy, ResetSteps, ResetTarget, Resetting};

use super::card::Card;
use super::models::DRIVERS;
use crate::common::bus;
use crate::common::sensors::count;

pub struct HardReset;

impl Resetting for HardReset {
    /// The driver disables a card when its own reset of it has failed.
    fn remedy(&self, code: &str) -> Option<Remedy> {
        match code {
            "status-needs-reset" => Some(Remedy::Reset),
            "status-disabled" => Some(Remedy::Reboot),
            _ => None,
        }
    }

    /// The write only schedules the reset, and succeeds even if the driver then skips it.
    fn reset(
        &self,
        host: &Host,
        targets: &[ResetTarget],
        steps: &dyn ResetSteps,
    ) -> Result<(), HostError> {
        let address = targets.first().and_then(|target| target.address);
        let card = Card::find(host, &bus::function_at(host, address, DRIVERS)?)?;
        let resets = || count(&card.dir.join("hard_reset_cnt"));
        let before = resets().ok_or_else(|| HostError::new("cannot read its hard_reset_cnt"))?;
        steps.write(&card.dir.join("hard_reset"), "1")?;
        let is_operational = || card.vitals().is_some_and(|vitals| vitals.signals.is_empty());
        steps.wait_until(&|| resets() > Some(before) && is_operational()).map_err(|cause| {
            let status = fact(&card.dir.join("status")).unwrap_or_default();
            HostError::new(format!("{cause}, and its status is {status:?}"))
        })
    }
}
