//! Whether the kernel module clears memory between processes. It does unless a parameter says no.

use polydra_model::host::{field, read_fact};
use polydra_model::pci::Address;
use polydra_model::{Discovery, Host, Problem, Signal};

use super::procfs::PARAMETERS;

const NO_SCRUB: &str = "RMDisableScrubOnFree";
const CLEAR_SYSTEM_MEMORY: &str = "InitializeSystemMemoryAllocations";
const FOR_ALL: &str = "RegistryDwords";
const PER_DEVICE: &str = "RegistryDwordsPerDevice";

/// Gives a signal to each device whose memory is not cleared.
pub fn examine(host: &Host, found: &mut Discovery) {
    let read = read_fact(&host.path(PARAMETERS));
    let text = read.as_ref().ok().and_then(Option::as_deref).unwrap_or_default();
    if [CLEAR_SYSTEM_MEMORY, FOR_ALL].iter().any(|name| field(text, name, ':').is_none()) {
        let cause = read.as_ref().map_or_else(ToString::to_string, |_| "it does not say".into());
        found.problems.push(Problem::of_family(format!(
            "cannot tell from {PARAMETERS} whether the driver clears memory between tenants: \
             {cause}"
        )));
    }
    for device in found.devices.iter_mut().chain(&mut found.on_demand) {
        device.vitals.partial |= read.is_err();
        device.vitals.signals.extend(signal(text, device.address));
    }
}

fn signal(parameters: &str, address: Option<Address>) -> Option<Signal> {
    let parameter = |name| field(parameters, name, ':').unwrap_or_default();
    let mut remedies = Vec::new();
    // A GPU's own key overrides the one for all GPUs.
    let of_gpu = is_set(parameter(PER_DEVICE), |place| place.is_some() && place == address);
    let key = of_gpu.map(|is_set| (PER_DEVICE, is_set));
    if let Some((list, true)) =
        key.or_else(|| Some((FOR_ALL, is_set(parameter(FOR_ALL), |_| true)?)))
    {
        remedies.push(format!("without {NO_SCRUB} in NVreg_{list}"));
    }
    if parameter(CLEAR_SYSTEM_MEMORY) == "0" {
        remedies.push(format!("with NVreg_{CLEAR_SYSTEM_MEMORY}=1"));
    }
    let remedy = format!("load the nvidia module {}", remedies.join(" and "));
    (!remedies.is_empty()).then(|| Signal::not_cleared("its driver does not clear memory", &remedy))
}

/// Whether the last [`NO_SCRUB`] that applies is other than zero, in a list such as
/// `"pci=0000:01:00.0; Key=1; Other=0x2"`. The driver ignores spaces, and a key's case.
fn is_set(list: &str, applies: impl Fn(Option<Address>) -> bool) -> Option<bool> {
    let list = list.replace([' ', '"'], "");
    let (mut place, mut is_set) = (None, None);
    for pair in list.split(';') {
        match Vec::from_iter(pair.split('='))[..] {
            [_, ""] => {}
            ["pci", value] => place = address_in(value),
            [key, value] if key.eq_ignore_ascii_case(NO_SCRUB) && applies(place) => {
                is_set = Some(!is_zero(value));
            }
            _ => {}
        }
    }
    is_set
}

/// The driver lets the domain and the function be left out.
fn address_in(text: &str) -> Option<Address> {
    let domain = if text.matches(':').count() == 1 { "0:" } else { "" };
    let function = if text.contains('.') { "" } else { ".0" };
    format!("{domain}{text}{function}").parse().ok()
}

/// Reads a value as `strtoul` does, which stops at the first character that is no digit.
fn is_zero(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let (digits, radix) = match value.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (value.as_str(), 10),
    };
    digits.chars().map_while(|digit| digit.to_digit(radix)).all(|digit| digit == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_are_read_as_the_driver_reads_them() {
        for (for_all, per_device, expected) in [
            ("", "", [false, false]),
            ("RMDisableScrubOnFree=1", "", [true, true]),
            ("A=2; rmdisablescrubonfree = 0xA;", "", [true, true]),
            ("RMDisableScrubOnFree=1;RMDisableScrubOnFree=0x0", "", [false, false]),
            ("RMDisableScrubOnFree=true;RMDisableScrubOnFreeX=1", "", [false, false]),
            ("RMDisableScrubOnFree=1;RMDisableScrubOnFree=", "", [true, true]),
            ("", "pci=0000:2a:00.0;RMDisableScrubOnFree=1;pci=0000:18:00.0;A=1", [false, true]),
            ("", "pci=18:0;RMDisableScrubOnFree=1", [true, false]),
            ("", "RMDisableScrubOnFree=1;pci=bad;RMDisableScrubOnFree=1", [false, false]),
            ("RMDisableScrubOnFree=1", "pci=18:00.0;RMDisableScrubOnFree=0", [false, true]),
        ] {
            let text = format!("{FOR_ALL}: \"{for_all}\"\n{PER_DEVICE}: \"{per_device}\"");
            let is_off = |address: &str| signal(&text, address.parse().ok()).is_some();
            assert_eq!(["0000:18:00.0", "0000:2a:00.0"].map(is_off), expected, "{text}");
        }
    }
}
