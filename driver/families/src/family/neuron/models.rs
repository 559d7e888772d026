//! The chips, and which sets of them the runtime accepts.

use polydra_model::Precision::{self, *};
use polydra_model::pci::Function;

/// Amazon's PCI ID, which EC2's disks and NICs have too.
const VENDOR_ID: u16 = 0x1d0f;
const DEVICE_IDS: &[u16] =
    &[0x7064, 0x7065, 0x7066, 0x7067, 0x7164, 0x7264, 0x7364, 0x7564, 0x7565];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wiring {
    /// A ring, or an open chain.
    Ring,
    Torus,
    /// A switch, or unknown wiring. The chips of a set must still be consecutive, because the
    /// driver counts a container's chips from its first.
    #[default]
    Switch,
}

pub struct Model {
    product: &'static str,
    /// The compiler's name for it.
    pub target: &'static str,
    pub gib: u32,
    /// The number of physical cores.
    pub cores: usize,
    /// Whether its cores can work in pairs. They do so unless the host says otherwise.
    pub pairs_cores: bool,
    /// How many HBMs the driver can overwrite. That is all of them, or none.
    pub scrubbed_hbms: u32,
    pub precisions: &'static [Precision],
    pub ecc: bool,
    pub wiring: Wiring,
}

const MODELS: &[Model] = &[
    Model {
        product: "Inferentia",
        target: "inf1",
        gib: 8,
        cores: 4,
        pairs_cores: false,
        scrubbed_hbms: 0,
        ecc: false,
        wiring: Wiring::Ring,
        precisions: &[Fp16, Bf16, Int8],
    },
    Model {
        product: "Inferentia2",
        target: "inf2",
        gib: 32,
        cores: 2,
        pairs_cores: false,
        scrubbed_hbms: 2,
        ecc: true,
        wiring: Wiring::Ring,
        precisions: &[Tf32, Fp16, Bf16, Fp8, Int8],
    },
    Model {
        product: "Trainium1",
        target: "trn1",
        gib: 32,
        cores: 2,
        pairs_cores: false,
        scrubbed_hbms: 2,
        ecc: true,
        wiring: Wiring::Torus,
        precisions: &[Tf32, Fp16, Bf16, Fp8, Int8],
    },
    Model {
        product: "Trainium2",
        target: "trn2",
        gib: 96,
        cores: 8,
        pairs_cores: true,
        scrubbed_hbms: 4,
        ecc: true,
        wiring: Wiring::Torus,
        precisions: &[Tf32, Fp16, Bf16, Fp8],
    },
    Model {
        product: "Trainium3",
        target: "trn3",
        gib: 144,
        cores: 8,
        pairs_cores: true,
        scrubbed_hbms: 4,
        ecc: true,
        wiring: Wiring::Switch,
        precisions: &[Tf32, Fp16, Bf16, Fp8, Fp4],
    },
];

pub fn find(product: &str) -> Option<&'static Model> {
    MODELS.iter().find(|model| model.product == product)
}

pub fn is_chip(function: &Function) -> bool {
    function.vendor_id == Some(VENDOR_ID)
        && function.device_id.is_some_and(|id| DEVICE_IDS.contains(&id))
}

impl Wiring {
    pub fn group_sizes(self) -> &'static [usize] {
        if self == Self::Ring { &[2, 4, 8] } else { &[4, 8] }
    }

    /// The rule that these chip numbers, which are in order, break on a host with `size` chips.
    pub fn broken_rule(self, numbers: &[usize], size: usize) -> Option<&'static str> {
        let (first, last, count) = (numbers.first()?, numbers.last()?, numbers.len());
        let is_run = last - first + 1 == count;
        let is_group = is_run && self.group_sizes().contains(&count) && first.is_multiple_of(count);
        match self {
            _ if count == 1 || count == size => None,
            Self::Ring if !is_run => Some(
                "ask for consecutive chips, by matching on polydra.dev/group2, group4 or group8",
            ),
            Self::Switch if !is_run => {
                Some("ask for consecutive chips, by matching on polydra.dev/group4 or group8")
            }
            Self::Torus if !is_group => Some(
                "ask for one, for all, for four that match on polydra.dev/group4, or for eight \
                 that match on group8",
            ),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Wiring::*;

    #[test]
    fn only_connected_sets_are_legal() {
        let all: Vec<_> = (0..16).collect();
        for (wiring, numbers, legal) in [
            (Torus, &[7][..], true),
            (Torus, &all[4..8], true),
            (Torus, &all[8..], true),
            (Torus, &all, true),
            (Torus, &all[..2], false),
            (Torus, &all[2..6], false),
            (Torus, &all[4..12], false),
            (Torus, &[0, 1, 2, 4], false),
            (Ring, &all[3..6], true),
            (Ring, &[3, 5], false),
            (Ring, &[0, 15], false),
            (Switch, &[3, 9], false),
            (Switch, &all[3..6], true),
        ] {
            assert_eq!(wiring.broken_rule(numbers, 16).is_none(), legal, "{wiring:?} {numbers:?}");
        }
    }
}
