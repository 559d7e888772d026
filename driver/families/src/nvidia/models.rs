//! What NVML does not say: the size a board is sold as, and what its tensor cores accept.

use polydra_model::Device;
use polydra_model::Precision::{self, *};

pub const BRANDS: &[&str] = &["nvidia", "geforce", "tesla", "quadro", "grid"];

/// PCI device IDs, model, GiB.
const MODELS: &[(&[u16], &str, u32)] = &[
    (&[0x1eb8], "t4", 16),
    (&[0x1db1, 0x1db4], "v100", 16),
    (&[0x1db5, 0x1db6], "v100", 32),
    (&[0x2236], "a10", 24),
    (&[0x2237], "a10g", 24),
    (&[0x20b0, 0x20f1], "a100", 40),
    (&[0x20b2, 0x20b5], "a100", 80),
    (&[0x27b8], "l4", 24),
    (&[0x26b9], "l40s", 48),
    (&[0x2330, 0x2331], "h100", 80),
    (&[0x2321], "h100", 94),
    (&[0x2335, 0x233b], "h200", 141),
    (&[0x2901], "b200", 180),
    (&[0x2941], "gb200", 186),
    (&[0x3182], "b300", 288),
    (&[0x2684], "rtx4090", 24),
    (&[0x2b85], "rtx5090", 32),
];

pub fn find(device_id: u16) -> Option<(&'static str, u32)> {
    MODELS.iter().find(|(ids, ..)| ids.contains(&device_id)).map(|(_, model, gib)| (*model, *gib))
}

/// Whether it has no memory but the host's, as the GB10 has.
pub fn is_unified(device_id: u16) -> bool {
    device_id == 0x2e12
}

pub fn set_capability(device: &mut Device, (major, minor): (i32, i32)) {
    device.architecture = format!("sm_{major}{minor}");
    device.precisions = precisions((major, minor));
}

fn precisions(capability: (i32, i32)) -> Vec<Precision> {
    let table = [
        (Fp64, [(8, 0), (9, 0), (10, 0), (10, 7)].contains(&capability)),
        (Tf32, capability >= (8, 0)),
        (Fp16, capability >= (7, 0)),
        (Bf16, capability >= (8, 0)),
        (Fp8, capability >= (8, 9)),
        (Fp6, capability >= (10, 0)),
        (Fp4, capability >= (10, 0)),
        (Int8, capability >= (7, 2) && capability != (10, 7)),
        (Int4, ((7, 5)..=(8, 9)).contains(&capability)),
    ];
    table.into_iter().filter_map(|(precision, has)| has.then_some(precision)).collect()
}

/// On consumer cards an image's forward-compatibility libraries refuse to start CUDA, where the
/// host's own often would.
pub fn is_forward_compatible(product: &str) -> bool {
    !product.contains("GeForce") && !product.contains("TITAN")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn support_does_not_grow_with_the_compute_capability() {
        assert_eq!(precisions((6, 1)), []);
        assert_eq!(precisions((7, 5)), [Fp16, Int8, Int4]);
        assert_eq!(precisions((8, 9)), [Tf32, Fp16, Bf16, Fp8, Int8, Int4]);
        assert_eq!(precisions((9, 0)), [Fp64, Tf32, Fp16, Bf16, Fp8, Int8]);
        assert_eq!(precisions((12, 0)), [Tf32, Fp16, Bf16, Fp8, Fp6, Fp4, Int8]);
    }
}
