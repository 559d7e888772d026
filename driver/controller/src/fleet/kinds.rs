//! The fleet's devices, counted by the attributes that a class can ask about.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use polydra_api::classes::{Attributes, Counts, ImplementationStatus, Spec, Variant};

use super::pool::Availability;

/// How many devices there are of each kind, and how many of those are free.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kinds(HashMap<Arc<Attributes>, Counts>);

impl Kinds {
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Attributes>, &Counts)> {
        self.0.iter()
    }

    pub(super) fn add(&mut self, Availability { kind, is_free }: Availability) {
        let counts = self.0.entry(kind).or_default();
        counts.matching += 1;
        counts.free += u64::from(is_free);
    }

    /// Undoes an `add` of the same value.
    pub(super) fn remove(&mut self, Availability { kind, is_free }: &Availability) {
        let Some(counts) = self.0.get_mut(kind) else { return };
        counts.matching -= 1;
        counts.free -= u64::from(*is_free);
        if counts.matching == 0 {
            self.0.remove(kind);
        }
    }

    /// Replaces `kind` with the copy that other devices of that kind share, if there are any.
    pub(super) fn intern(&self, kind: &mut Arc<Attributes>) {
        if let Some((shared, _)) = self.0.get_key_value(kind) {
            *kind = shared.clone();
        }
    }

    /// The runtimes of the devices of a class's validated implementations, in order.
    pub fn runtimes(&self, spec: &Spec) -> Vec<String> {
        let rules = spec.rules();
        let kinds = self.0.keys().filter(|kind| rules.selects(Variant::Whole, kind));
        let runtimes = BTreeSet::from_iter(kinds.map(|kind| kind.text("runtime")));
        runtimes.into_iter().map(String::from).collect()
    }

    /// Counts the devices of a class as a whole, and of each implementation whatever its stage.
    pub fn count(&self, spec: &Spec) -> (Counts, Vec<ImplementationStatus>) {
        let rules = spec.rules();
        let (mut whole, mut by_name) = (Counts::default(), HashMap::<_, Counts>::new());
        for (kind, of_kind) in self.iter() {
            let of_implementation = (rules.implementation_of(kind))
                .map(|implementation| by_name.entry(&implementation.name).or_default());
            let of_class = rules.selects(Variant::Whole, kind).then_some(&mut whole);
            for counts in of_implementation.into_iter().chain(of_class) {
                counts.matching += of_kind.matching;
                counts.free += of_kind.free;
            }
        }
        let statuses = spec.implementations.iter().map(|implementation| ImplementationStatus {
            name: implementation.name.clone(),
            stage: implementation.stage,
            devices: by_name.remove(&implementation.name).unwrap_or_default(),
        });
        (whole, statuses.collect())
    }
}
