//! The MIG profiles of GPUs with seven compute slices and eight memory slices.

pub struct Profile {
    pub name: String,
    /// The constant by which NVML is asked for it.
    pub index: u32,
    pub id: u32,
    pub compute_slices: u32,
    pub count: u32,
    pub memory_mib: u64,
    /// In memory slices.
    pub size: u32,
    pub starts: Vec<u32>,
}

/// Index, ID, compute slices, most instances, size, starts.
type Shape = (u32, u32, u32, u32, u32, &'static [u32]);

const SHAPES: [Shape; 7] = [
    (0, 19, 1, 7, 1, &[0, 1, 2, 3, 4, 5, 6]),
    (7, 20, 1, 1, 1, &[0, 1, 2, 3, 4, 5, 6]),
    (9, 15, 1, 4, 2, &[0, 2, 4, 6]),
    (1, 14, 2, 3, 2, &[0, 2, 4]),
    (2, 9, 3, 2, 4, &[0, 4]),
    (3, 5, 4, 1, 4, &[0]),
    (4, 0, 7, 1, 8, &[0]),
];

pub fn of(gpu_mib: u64, capability: &str) -> Vec<Profile> {
    let profile = |(index, id, compute_slices, count, size, starts): Shape| {
        let gb = (gpu_mib.div_ceil(1024) * u64::from(size)).div_ceil(8);
        let name = format!("{compute_slices}g.{gb}gb{}", if index == 7 { "+me" } else { "" });
        // The driver keeps some of each slice.
        let memory_mib = (gpu_mib * u64::from(size) / 8).saturating_sub(256) / 128 * 128;
        Profile { name, index, id, compute_slices, count, memory_mib, size, starts: starts.into() }
    };
    let has_mig = ["8.0", "9.0", "10.0", "10.3"].contains(&capability);
    SHAPES.into_iter().filter(|_| has_mig).map(profile).collect()
}

impl Profile {
    pub fn line(&self) -> String {
        let Self { name, index, id, compute_slices, count, memory_mib, size, .. } = self;
        let bits = self.starts.iter().filter_map(|start| 1_u32.checked_shl(*start));
        let starts = bits.fold(0, |all, bit| all | bit);
        format!("{index} {id} {compute_slices} {count} {memory_mib} {size} {starts} {name}\n")
    }

    /// Where its GPU instance with this ID lies. IDs count the nodes of a binary tree over the
    /// slices.
    pub fn start_of(&self, gpu_instance: u32) -> Option<u32> {
        let start =
            gpu_instance.checked_sub((8 / self.size).checked_sub(1)?)?.checked_mul(self.size)?;
        self.starts.contains(&start).then_some(start)
    }
}
