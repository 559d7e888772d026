//! Whether a device is cleared between two of its holders, and never under one.

use std::collections::BTreeMap;

use crate::report::Broken;
use crate::rules::Holder;

/// A device that the agent clears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clearable {
    /// A whole AMD GPU, by its render node's minor number.
    RenderNode(u32),
    /// The node's one Neuron chip.
    Chip,
}

/// A pod that was seen on a device.
struct Sighting {
    pod: String,
    is_of_core: bool,
    /// How often the device had been cleared just before the pod was seen, and just after.
    before: usize,
    after: usize,
}

/// The pods that each device had when it was last seen with any.
#[derive(Default)]
pub struct LastHolders(BTreeMap<Clearable, Vec<Sighting>>);

impl LastHolders {
    /// The counts of clearings are from `before` and `after` the holders were read.
    pub fn violations(
        &mut self,
        holders: &[Holder],
        before: &BTreeMap<Clearable, usize>,
        after: &BTreeMap<Clearable, usize>,
    ) -> Vec<(Broken, String)> {
        let mut found = Vec::new();
        for ((&device, &before), &after) in before.iter().zip(after.values()) {
            let has_it = |holder: &&Holder| match device {
                Clearable::RenderNode(minor) => holder.render_nodes.contains(&minor),
                Clearable::Chip => holder.has_chip,
            };
            let sighting = |holder: &Holder| {
                let (pod, is_of_core) = (holder.pod.clone(), holder.core.is_some());
                Sighting { pod, is_of_core, before, after }
            };
            let now = Vec::from_iter(holders.iter().filter(has_it).map(sighting));
            let earlier = self.0.entry(device).or_default();
            found.extend(now.iter().filter_map(|new| compare(device, earlier, new)));
            if !now.is_empty() {
                *earlier = now;
            }
        }
        found
    }
}

fn compare(device: Clearable, earlier: &[Sighting], new: &Sighting) -> Option<(Broken, String)> {
    let pod = &new.pod;
    if let Some(same) = earlier.iter().find(|last| last.pod == *pod) {
        let detail = format!("{device:?} was cleared under {pod}");
        return (new.before > same.after).then_some((Broken::ClearedInUse, detail));
    }
    // The claims of two cores may have overlapped, even if their containers did not.
    let last = earlier.iter().find(|last| !(last.is_of_core && new.is_of_core))?;
    let detail = format!("{pod} has {device:?} as {} left it", last.pod);
    (last.before == new.after).then_some((Broken::NotCleared, detail))
}
