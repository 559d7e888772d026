//! The RAS counters, which data-centre parts have. They last until the driver is loaded again.
//! `xgmi_error` is left alone, because reading it clears it.

use std::io::ErrorKind;

use polydra_model::host::{entry_names, field};
use polydra_model::pci::Function;
use polydra_model::{Reason, Signal, Vitals, dns_label};

pub const CODES: &[&str] = &["ras-*", "bad-page-unretired"];

pub fn read(function: &Function) -> Vitals {
    let (dir, mut vitals) = (function.dir.join("ras"), Vitals::default());
    vitals.partial = dir.read_dir().is_err_and(|error| error.kind() != ErrorKind::NotFound);
    for file in entry_names(&dir) {
        let Some(block) = file.strip_suffix("_err_count") else { continue };
        let Some(text) = vitals.read(&dir.join(&file)) else { continue };
        let reason = match block {
            "umc" => Reason::Memory,
            "xgmi_wafl" | "pcie_bif" => Reason::Link,
            _ => Reason::Hardware,
        };
        match field(&text, "ue", ':').and_then(|count| count.parse::<u64>().ok()) {
            Some(0) => {}
            Some(count) => vitals.signals.push(Signal::fatal(
                reason,
                format!("ras-{}-ue", dns_label(block)),
                format!("{count} uncorrectable errors in its {block} block"),
            )),
            // As during a reset.
            None => vitals.partial = true,
        }
    }
    let pages = vitals.read(&dir.join("gpu_vram_bad_pages")).unwrap_or_default();
    if pages.lines().any(|page| page.trim_end().ends_with('F')) {
        vitals.signals.push(Signal::fatal(
            Reason::Memory,
            "bad-page-unretired",
            "a bad page of its memory could not be retired",
        ));
    }
    vitals
}
