//! Health from the RAS counters, which data-centre GPUs have. The counts last until the driver is
//! loaded again. The file `xgmi_error` is left alone, because reading it clears it.

use polydra_model::pci::Function;
use polydra_model::{Device, Discovery, Reason, Severity, Signal, dns_label};

use super::ras::{self, Counter};

pub const CODES: &[&str] = &["ras-*", "bad-page-unretired"];

/// What the driver puts in place of a counter's text while it resets the GPU.
const IN_RESET: &str = "Query currently inaccessible";

pub fn examine(function: &Function, device: &mut Device, found: &mut Discovery) {
    let (dir, counters) = (ras::dir(function), ras::counters(function));
    if counters.is_empty() && (device.ecc || dir.exists()) {
        let cause = "amdgpu shows no ras/BLOCK_err_count or ras/aca_BLOCK file for it";
        found.lacks_health_source(device, cause);
    }
    let mut unread = Vec::new();
    for Counter { block, file } in counters {
        let text = device.vitals.read(&file).unwrap_or_default();
        match ras::count(&text, "ue") {
            Some(uncorrectable) => {
                let deferred = ras::count(&text, "de").unwrap_or(0);
                device.vitals.signals.extend(signals(&block, uncorrectable, deferred));
            }
            None if text == IN_RESET => device.vitals.partial = true,
            None => unread.push(block),
        }
    }
    if !unread.is_empty() {
        let cause = format!("amdgpu gives no count of errors for {}", unread.join(", "));
        found.lacks_health_source(device, cause);
    }
    let pages = device.vitals.read(&dir.join("gpu_vram_bad_pages")).unwrap_or_default();
    if pages.lines().any(|page| page.trim_end().ends_with('F')) {
        device.vitals.signals.push(Signal::fatal(
            Reason::Memory,
            "bad-page-unretired",
            "a bad page of its memory could not be retired",
        ));
    }
}

fn signals(block: &str, uncorrectable: u64, deferred: u64) -> impl Iterator<Item = Signal> {
    let reason = match block {
        ras::MEMORY => Reason::Memory,
        "xgmi_wafl" | "pcie_bif" => Reason::Link,
        _ => Reason::Hardware,
    };
    let signal = |count: u64, kind: &str, word: &str| {
        let code = format!("ras-{}-{kind}", dns_label(block));
        (count > 0).then(|| {
            Signal::fatal(reason, code, format!("{count} {word} errors in its {block} block"))
        })
    };
    // The hardware contains a deferred error by marking the data, and the driver retires its page.
    // A page that it cannot retire is a fault of its own.
    let contained =
        signal(deferred, "de", "deferred").map(|signal| signal.of_severity(Severity::Harmless));
    signal(uncorrectable, "ue", "uncorrectable").into_iter().chain(contained)
}
