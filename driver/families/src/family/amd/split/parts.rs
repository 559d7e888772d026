//! Describes partitions that may not exist now.

use std::collections::BTreeSet;

use polydra_model::{Device, Memory};

use super::modes::{Choices, Mode};
use crate::family::amd::gpu;

/// The partitions of one mode, among which the driver divides the memory evenly.
pub fn of_mode(whole: &Device, choices: &Choices, mode: Mode, dies: u64) -> Vec<Device> {
    let count = mode.parts(dies);
    let bytes = whole.memory.bytes.and_then(|bytes| bytes.checked_div(count));
    let part = |index| Device {
        memory: Memory::on_board(bytes, None),
        ..gpu::part(whole, mode.name(), index, choices.memory.as_deref())
    };
    (0..count).map(part).collect()
}

/// The slots of the whole GPU, and the partitions of all other modes, the smallest first.
///
/// Partitions of one mode can be held together, and those of two modes cannot, even on different
/// dies. So each partition has a slot for itself, and shares the slots of all larger partitions.
/// The smallest need no slot, which leaves seven for a GPU with eight dies. Exclusive slots alone
/// would need 32, all that Kubernetes 1.34 allows in a slice.
pub fn on_demand(whole: &Device, choices: &Choices, dies: u64) -> (BTreeSet<String>, Vec<Device>) {
    let of_whole = BTreeSet::from([Mode::Spx.to_string()]);
    let modes = Vec::from_iter(choices.modes.iter().copied().filter(|mode| mode.parts(dies) > 1));
    let (mut larger, mut all) = (of_whole.clone(), Vec::new());
    for mode in &modes {
        let mut parts = of_mode(whole, choices, *mode, dies);
        for (index, part) in parts.iter_mut().enumerate() {
            part.slots.extend((modes.last() != Some(mode)).then(|| format!("{mode}-{index}")));
            part.shared_slots.clone_from(&larger);
        }
        larger.extend(parts.iter().flat_map(|part| part.slots.clone()));
        all.splice(..0, parts);
    }
    (of_whole, all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excludes(holder: &Device, other: &Device) -> bool {
        holder
            .slots
            .iter()
            .any(|slot| other.slots.contains(slot) || other.shared_slots.contains(slot))
    }

    #[test]
    fn two_devices_overlap_exactly_if_their_modes_differ() {
        use Mode::{Cpx, Dpx, Qpx, Spx, Tpx};
        for (dies, modes, devices, slots) in [
            (8, vec![Spx, Dpx, Qpx, Cpx], 15, 7),
            (6, vec![Spx, Tpx, Cpx], 10, 4),
            (2, vec![Spx, Cpx], 3, 1),
        ] {
            let whole = Device::new("amd", "0");
            let (of_whole, mut all) = on_demand(&whole, &Choices { modes, memory: None }, dies);
            all.push(Device { slots: of_whole, ..whole });
            let names = BTreeSet::from_iter(all.iter().flat_map(|device| &device.slots));
            assert_eq!((all.len(), names.len()), (devices, slots));
            for (first, second) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
                let differ = Mode::of_device(&first.name) != Mode::of_device(&second.name);
                let overlap = excludes(first, second) || excludes(second, first);
                assert!(first == second || overlap == differ, "{} {}", first.name, second.name);
            }
        }
    }
}
