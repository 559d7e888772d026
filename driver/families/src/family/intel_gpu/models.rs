//! The discrete GPUs. A table is needed because sysfs gives no model name and no architecture.

use polydra_model::Precision::{self, *};

pub struct Chip {
    /// The offline compiler's name for it.
    pub architecture: &'static str,
    pub precisions: &'static [Precision],
    pub ecc: bool,
    pub integrated: bool,
}

pub struct Model {
    pub device_ids: &'static [u16],
    pub name: &'static str,
    pub product: &'static str,
    pub chip: Chip,
    /// The memory of one PCI function, or `None` if it varies.
    pub gib: Option<u32>,
    pub on_baseboard: bool,
}

pub const XE1: &[Precision] = &[Fp16, Bf16, Int8, Int4];
const XE2: &[Precision] = &[Fp64, Tf32, Fp16, Bf16, Int8, Int4];
const PVC: Chip = Chip { ecc: true, ..discrete("pvc", &[Fp64, Tf32, Fp16, Bf16, Int8]) };

const fn discrete(architecture: &'static str, precisions: &'static [Precision]) -> Chip {
    Chip { architecture, precisions, ecc: false, integrated: false }
}

const fn model(
    device_ids: &'static [u16],
    name: &'static str,
    product: &'static str,
    chip: Chip,
    gib: Option<u32>,
) -> Model {
    Model { device_ids, name, product, chip, gib, on_baseboard: false }
}

const MAX_1550: Model =
    model(&[0x0bd5, 0x0bd0, 0x0b69], "max1550", "Data Center GPU Max 1550", PVC, Some(128));

pub const DISCRETE: &[Model] = &[
    Model { on_baseboard: true, ..MAX_1550 },
    model(&[0x0bda, 0x0bd9, 0x0bdb], "max1100", "Data Center GPU Max 1100", PVC, Some(48)),
    model(&[0x56c0], "flex170", "Data Center GPU Flex 170", discrete("acm-g10", XE1), Some(16)),
    model(&[0x56c1], "flex140", "Data Center GPU Flex 140", discrete("acm-g11", XE1), Some(6)),
    model(&[0x56a0], "a770", "Arc A770", discrete("acm-g10", XE1), None),
    model(&[0x56a1], "a750", "Arc A750", discrete("acm-g10", XE1), Some(8)),
    model(&[0x56a5], "a380", "Arc A380", discrete("acm-g11", XE1), Some(6)),
    model(&[0xe20b], "b580", "Arc B580", discrete("bmg-g21", XE2), Some(12)),
    model(&[0xe20c], "b570", "Arc B570", discrete("bmg-g21", XE2), Some(10)),
    model(&[0xe211], "b60", "Arc Pro B60", discrete("bmg-g21", XE2), Some(24)),
    model(&[0xe212], "b50", "Arc Pro B50", discrete("bmg-g21", XE2), Some(16)),
    model(&[0xe222], "b65", "Arc Pro B65", discrete("bmg-g31", XE2), Some(32)),
    model(&[0xe223], "b70", "Arc Pro B70", discrete("bmg-g31", XE2), Some(32)),
];
