//! The family's name and kernel driver, and what each generation of card has.

use polydra_model::Precision::{self, *};
use polydra_model::pci::Function;

pub const NAME: &str = "gaudi";
pub const VENDOR_ID: u16 = 0x1da3;
pub const DRIVERS: &[&str] = &["habanalabs"];
pub const BASEBOARD_SLOTS: usize = 8;
/// Cards for a PCIe slot, whose bridges sysfs does not show.
pub const PCIE_CARDS: &[u16] = &[0x1021, 0x1063];

pub struct Model {
    device_ids: &'static [u16],
    pub name: &'static str,
    pub gib: u32,
    pub precisions: &'static [Precision],
    pub ports: usize,
}

const MODELS: &[Model] = &[
    Model {
        device_ids: &[0x1000, 0x1001, 0x1010, 0x1011],
        name: "gaudi",
        gib: 32,
        precisions: &[Bf16],
        ports: 10,
    },
    Model {
        device_ids: &[0x1020, 0x1021],
        name: "gaudi2",
        gib: 96,
        precisions: &[Tf32, Fp16, Bf16, Fp8],
        ports: 24,
    },
    Model {
        device_ids: &[0x1030, 0x1060, 0x1061, 0x1062, 0x1063],
        name: "gaudi3",
        gib: 128,
        precisions: &[Tf32, Fp16, Bf16, Fp8],
        ports: 24,
    },
];

pub fn model_of(function: &Function) -> Option<&'static Model> {
    MODELS.iter().find(|model| function.device_id.is_some_and(|id| model.device_ids.contains(&id)))
}

/// The generation in a card's own `device_type`, such as `GAUDI2B` or `GAUDI SEC`. It outranks the
/// device ID, on which Intel's own programs disagree.
pub fn stated_model(device_type: &str) -> Option<&'static Model> {
    let generation: String =
        device_type.strip_prefix("GAUDI")?.chars().take_while(char::is_ascii_digit).collect();
    MODELS.iter().find(|model| model.name.strip_prefix(NAME) == Some(&generation))
}
