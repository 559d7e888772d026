//! Whether `habanalabs` clears a card's memory when a process releases the card.
//!
//! It does so only if it was loaded with `memory_scrub`, which is off by default. Its resets ask
//! the same parameter. The file of that name in debugfs is no substitute, since it leaves the SRAM.

use polydra_model::host::read_fact;
use polydra_model::{Host, Signal};

const PARAMETER: &str = "/sys/module/habanalabs/parameters/memory_scrub";
const REMEDY: &str = "load the habanalabs module with memory_scrub=1";

/// The signal that every card has, or `None` if the driver is known to clear memory.
pub fn signal(host: &Host) -> Option<Signal> {
    let unknown = |cause| format!("it is unknown whether its driver clears memory ({cause})");
    let cause = match read_fact(&host.path(PARAMETER)) {
        // The parameter is a number in Linux's own driver, and a boolean in Habana's.
        Ok(Some(value)) if value == "0" || value == "N" => {
            "its driver does not clear memory".into()
        }
        Ok(Some(value)) if value == "Y" || value.parse::<i32>().is_ok() => return None,
        Ok(Some(value)) => unknown(format!("{PARAMETER} is {value:?}")),
        Ok(None) => unknown(format!("there is no {PARAMETER}")),
        Err(error) => unknown(format!("cannot read {PARAMETER}: {error}")),
    };
    Some(Signal::not_cleared(&cause, REMEDY))
}
