//! The fleet's devices, counted by what a class can tell of them.

use std::collections::HashMap;
use std::sync::Arc;

use polydra_api::classes::{Attributes, Counts, ImplementationStatus, Spec, Variant};

#[derive(Debug, Default, PartialEq)]
pub struct Kinds(pub HashMap<Arc<Attributes>, Counts>);

impl Kinds {
    pub fn add(&mut self, kind: Arc<Attributes>, is_free: bool) {
        let counts = self.0.entry(kind).or_default();
        counts.matching += 1;
        counts.free += u64::from(is_free);
    }

    /// Undoes an `add`.
    pub fn remove(&mut self, kind: &Attributes, is_free: bool) {
        let Some(counts) = self.0.get_mut(kind) else { return };
        counts.matching -= 1;
        counts.free -= u64::from(is_free);
        if counts.matching == 0 {
            self.0.remove(kind);
        }
    }

    /// Has it point to the copy that devices of its kind have, if there are any.
    pub fn share(&self, kind: &mut Arc<Attributes>) {
        if let Some((known, _)) = self.0.get_key_value(kind) {
            *kind = known.clone();
        }
    }

    /// Of the class as a whole, and of each implementation, whatever its stage.
    pub fn count(&self, spec: &Spec) -> (Counts, Vec<ImplementationStatus>) {
        let rules = spec.rules();
        let (mut whole, mut by_name) = (Counts::default(), HashMap::<_, Counts>::new());
        for (kind, of_kind) in &self.0 {
            let own =
                rules.implementation_of(kind).map(|own| by_name.entry(&own.name).or_default());
            let whole = rules.selects(Variant::Whole, kind).then_some(&mut whole);
            for counts in own.into_iter().chain(whole) {
                counts.matching += of_kind.matching;
                counts.free += of_kind.free;
            }
        }
        let implementations = spec.implementations.iter().map(|own| ImplementationStatus {
            name: own.name.clone(),
            stage: own.stage,
            devices: by_name.remove(&own.name).unwrap_or_default(),
        });
        (whole, implementations.collect())
    }
}
