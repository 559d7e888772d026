//! The name that the driver gives a MIG profile, for when NVML does not say it.

/// `index` is the constant by which NVML was asked. `None` for one whose suffix is not known.
pub fn compose(index: u32, compute_slices: u32, bytes: u64, gpu_bytes: u64) -> Option<String> {
    let suffix = match index {
        0..=6 | 9 => "",
        7 | 8 => "+me",
        10..=12 => "+gfx",
        13 | 14 => "-me",
        15 | 16 => "+me.all",
        _ => return None,
    };
    // The name has the instance's whole eighths of the GPU's whole GiB, to the nearest GiB.
    let eighths = bytes.saturating_mul(8).div_ceil(gpu_bytes.max(1));
    let gib = eighths.checked_mul(gpu_bytes.div_ceil(1 << 30))?.checked_add(4)? / 8;
    Some(format!("{compute_slices}g.{gib}gb{suffix}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_those_of_nvidia_smi() {
        for (index, slices, mib, gpu_mib, name) in [
            (0, 1, 9984, 81559, "1g.10gb"),
            (7, 1, 9984, 81559, "1g.10gb+me"),
            (9, 1, 20096, 81559, "1g.20gb"),
            (4, 7, 81152, 81559, "7g.80gb"),
            (0, 1, 16384, 143771, "1g.18gb"),
            (2, 3, 71424, 143771, "3g.71gb"),
            (1, 2, 46592, 189471, "2g.47gb"),
            (13, 1, 24192, 97887, "1g.24gb-me"),
            (16, 2, 48512, 97887, "2g.48gb+me.all"),
        ] {
            assert_eq!(super::compose(index, slices, mib << 20, gpu_mib << 20).unwrap(), name);
        }
        assert_eq!(super::compose(31, 1, 1, 8), None);
    }
}
