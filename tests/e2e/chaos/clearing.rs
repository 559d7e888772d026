//! Whether each whole AMD GPU is cleared between two of its holders.

use std::collections::BTreeMap;

use crate::report::Broken;
use crate::rules::Holder;

/// For each GPU, by its render node: the last pod that was seen on it, and how often it had been
/// cleared just before that.
#[derive(Default)]
pub struct LastHolders(BTreeMap<u32, (String, usize)>);

impl LastHolders {
    /// The counts of the cleaner shader's runs are from `before` and `after` the holders were read.
    pub fn violations(
        &mut self,
        holders: &[Holder],
        before: &BTreeMap<u32, usize>,
        after: &BTreeMap<u32, usize>,
    ) -> Vec<(Broken, String)> {
        let mut found = Vec::new();
        for ((node, before), after) in before.iter().zip(after.values()) {
            let Some(Holder { pod, .. }) =
                holders.iter().find(|holder| holder.render_nodes.contains(node))
            else {
                continue;
            };
            if let Some((last, runs)) = self.0.insert(*node, (pod.clone(), *before))
                && last != *pod
                && runs == *after
            {
                found.push((
                    Broken::NotCleared,
                    format!("{pod} has renderD{node} as {last} left it"),
                ));
            }
        }
        found
    }
}
