//! An admin who cordons and resets GPUs while everything else goes wrong.

use anyhow::Result;
use fastrand::Rng;

use super::{Hit, pick};
use crate::hosts::Host;
use crate::setup::polydra;
use crate::{Run, within};

fn any_gpu(host: &Host, rng: &mut Rng) -> Result<String> {
    Ok(format!("nvidia-0000-{:02x}-00-0", pick(rng, host.hardware(), "GPU")?.bus))
}

/// Asks the agent directly, since the command would refuse a held GPU before the agent saw it.
pub fn reset(host: &Host, rng: &mut Rng) -> Result<Hit> {
    let gpu = any_gpu(host, rng)?;
    let request = format!("reset.polydra.dev/{gpu}=chaos-{}", rng.u32(..));
    crate::hosts::cluster(&["kubectl", "annotate", "--overwrite", "node", host.name, &request])?;
    Ok(Hit::of(gpu))
}

pub fn cordon(run: &'static Run, host: &'static Host, rng: &mut Rng) -> Result<Hit> {
    let gpu = any_gpu(host, rng)?;
    let (hit, cordoned) = (Hit::of(&gpu), polydra(&["cordon", host.name, &gpu]));
    let undo = move || within(run.patience, || polydra(&["uncordon", host.name, &gpu])).map(drop);
    match cordoned {
        Ok(_) => Ok(hit.until(undo)),
        // The cordon may be stored although the agent has not confirmed it.
        Err(error) => undo().and(Err(error)),
    }
}
