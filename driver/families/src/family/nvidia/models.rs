//! What NVML does not say about a board, such as the size that it is sold as.

pub const BRANDS: &[&str] = &["nvidia", "geforce", "tesla", "quadro", "grid"];

struct Model {
    device_ids: &'static [u16],
    name: &'static str,
    /// The memory of one GPU, even on a board that has several.
    gib: u32,
}

const fn model(device_ids: &'static [u16], name: &'static str, gib: u32) -> Model {
    Model { device_ids, name, gib }
}

/// The A2 and the A16 are left out because they share an ID. Their product names give their models.
const MODELS: &[Model] = &[
    model(&[0x102d], "k80", 12),
    model(&[0x13bd], "m10", 8),
    model(&[0x13f2], "m60", 8),
    model(&[0x13f3], "m6", 8),
    model(&[0x1431], "m4", 4),
    model(&[0x1bb3], "p4", 8),
    model(&[0x1bb4], "p6", 16),
    model(&[0x1b38], "p40", 24),
    model(&[0x15f7], "p100", 12),
    model(&[0x15f8, 0x15f9], "p100", 16),
    model(&[0x1db1, 0x1db2, 0x1db3, 0x1db4, 0x1df5], "v100", 16),
    model(&[0x1db5, 0x1db6, 0x1db7, 0x1db8], "v100", 32),
    model(&[0x1df6], "v100s", 32),
    model(&[0x1eb8], "t4", 16),
    model(&[0x1eb4], "t4g", 16),
    model(&[0x2236], "a10", 24),
    model(&[0x2237], "a10g", 24),
    model(&[0x2238], "a10m", 20),
    model(&[0x20b7], "a30", 24),
    model(&[0x2235], "a40", 48),
    model(&[0x20b0, 0x20b1, 0x20f1], "a100", 40),
    model(&[0x20b3], "a100", 64),
    model(&[0x20b2, 0x20b5], "a100", 80),
    model(&[0x20b8], "a100x", 80),
    model(&[0x20bd, 0x20f6], "a800", 40),
    model(&[0x20f3, 0x20f5], "a800", 80),
    model(&[0x20fd], "ax800", 80),
    model(&[0x27b6], "l2", 24),
    model(&[0x27b8], "l4", 24),
    model(&[0x26ba], "l20", 48),
    model(&[0x26b5], "l40", 48),
    model(&[0x26b8], "l40g", 24),
    model(&[0x26b9], "l40s", 48),
    model(&[0x2329, 0x230e], "h20", 96),
    model(&[0x232c], "h203e", 141),
    model(&[0x2337], "h100", 64),
    model(&[0x2330, 0x2331], "h100", 80),
    model(&[0x2321, 0x2339], "h100", 94),
    model(&[0x2322, 0x2324], "h800", 80),
    model(&[0x233a], "h800", 94),
    model(&[0x2335, 0x233b], "h200", 141),
    model(&[0x2342], "gh200", 96),
    model(&[0x2348], "gh200", 144),
    model(&[0x2901], "b200", 180),
    model(&[0x2941], "gb200", 186),
    model(&[0x3182], "b300", 288),
    model(&[0x31c2], "gb300", 288),
    model(&[0x2bb5], "rtxpro6000blackwellserveredition", 96),
    model(&[0x2bb9], "rtx6000d", 84),
    model(&[0x2684], "rtx4090", 24),
    model(&[0x2b85], "rtx5090", 32),
];

/// The model with this PCI ID, and its memory in GiB.
pub fn find(device_id: u16) -> Option<(&'static str, u32)> {
    MODELS
        .iter()
        .find(|model| model.device_ids.contains(&device_id))
        .map(|model| (model.name, model.gib))
}

/// The size of a board that is not listed, if its ECC is on. GDDR5 and GDDR6 give a sixteenth of
/// themselves to ECC, and the driver reports the rest, while HBM and GDDR7 lose nothing. So this
/// counts only where adding that part back gives the size of a board.
pub fn size_before_ecc(bytes: u64, capability: (i32, i32)) -> Option<u32> {
    let has_gddr6_or_older = capability < (9, 0) && ![(6, 0), (7, 0), (8, 0)].contains(&capability);
    let mib = (bytes >> 20) * 16 / 15;
    let gib = mib.div_ceil(2048) * 2;
    u32::try_from(gib).ok().filter(|_| has_gddr6_or_older && mib * 100 >= gib * 1024 * 99)
}

/// Whether a GPU has no tensor cores despite its compute capability. That is so for the Turing
/// chips TU116 and TU117, and for a GTX card that is made from any other Turing chip.
pub fn lacks_tensor_cores(device_id: u16, product: &str) -> bool {
    matches!(device_id, 0x1f80..=0x1fff | 0x2180..=0x21ff) || product.contains("GTX")
}

/// Whether it has no memory but the host's, as the GB10 has.
pub fn is_unified(device_id: u16) -> bool {
    device_id == 0x2e12
}

/// Whether an image's forward-compatibility libraries may be used. On consumer cards they refuse to
/// start CUDA, where the host's own libraries often would start it.
pub fn is_forward_compatible(product: &str) -> bool {
    !product.contains("GeForce") && !product.contains("TITAN")
}
