//! No GPU may be reset while a container has it.

use std::collections::BTreeMap;

use polydra_sim::nvidia;

use crate::hosts::Host;
use crate::report::Broken;
use crate::rules::Holder;

/// How often each of a node's NVIDIA GPUs has been reset, by minor number.
pub type Counts = BTreeMap<u32, usize>;

pub fn counts(host: &Host) -> Counts {
    let journal = nvidia::journal(&host.tree());
    let of_gpu = |gpu: nvidia::Gpu| {
        let reset = format!("{:02x} reset 0", gpu.bus);
        (gpu.minor, journal.iter().filter(|line| **line == reset).count())
    };
    host.hardware().into_iter().map(of_gpu).collect()
}

/// The counts just after each container was first seen, by its pod and its process.
#[derive(Default)]
pub struct FirstCounts(BTreeMap<(String, String), Counts>);

impl FirstCounts {
    /// `before` and `after` were read on either side of the look that found the holders.
    pub fn violations(
        &mut self,
        holders: &[Holder],
        before: &Counts,
        after: &Counts,
    ) -> Vec<(Broken, String)> {
        let mut found = Vec::new();
        for Holder { pod, process, gpus, .. } in holders {
            let first =
                self.0.entry((pod.clone(), process.clone())).or_insert_with(|| after.clone());
            let reset = gpus.iter().filter(|minor| before.get(minor) > first.get(minor));
            found.extend(reset.map(|minor| (Broken::ResetInUse, format!("GPU {minor} of {pod}"))));
        }
        found
    }
}
