//! A device's memory, as it is reported and as it is sold.

const GIB: u64 = 1 << 30;

/// The size of a device's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// What the hardware reports, if it does.
    pub bytes: Option<u64>,
    /// The size that the device is sold as, or 0 if that is unknown.
    pub sold_gib: u32,
}

impl Memory {
    /// On-board memory, which always reports a little under its nominal size.
    ///
    /// The model's listed size counts only if the report is near it, because a virtual GPU has its
    /// board's PCI ID and a fraction of its memory.
    pub fn on_board(bytes: Option<u64>, listed_gib: Option<u32>) -> Self {
        let bytes = plausible(bytes);
        let reported = bytes.and_then(|bytes| u32::try_from(bytes.div_ceil(GIB)).ok());
        let sold_gib = match (reported, listed_gib) {
            (Some(reported), Some(listed))
                if reported <= listed && listed - reported <= listed / 10 =>
            {
                listed
            }
            _ => reported.or(listed_gib).unwrap_or(0),
        };
        Self { bytes, sold_gib }
    }

    /// An allowance of host RAM. It has no nominal size, so it rounds down.
    pub fn from_host(bytes: Option<u64>) -> Self {
        let bytes = plausible(bytes);
        let sold_gib = bytes.and_then(|bytes| u32::try_from(bytes / GIB).ok()).unwrap_or(0);
        Self { bytes, sold_gib }
    }
}

/// Drops what a failed register read gives, which is no bits or all of them.
fn plausible(bytes: Option<u64>) -> Option<u64> {
    bytes.filter(|bytes| (1..1 << 50).contains(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_the_size_it_is_sold_as() {
        let sold =
            |mib: Option<u64>, listed| Memory::on_board(mib.map(|mib| mib << 20), listed).sold_gib;
        assert_eq!(sold(Some(81559), None), 80);
        assert_eq!(sold(Some(46068), Some(48)), 48);
        assert_eq!(sold(Some(4096), Some(24)), 4, "a virtual GPU");
        assert_eq!(sold(Some(49140), Some(24)), 48, "a larger variant under the same ID");
        assert_eq!(sold(None, Some(192)), 192);
        assert_eq!(sold(None, None), 0);
        assert_eq!(Memory::on_board(Some(u64::MAX), None), Memory::default());
    }
}
