//! What came of generating each class's DeviceClasses, for its status.

use std::collections::BTreeMap;

use polydra_api::classes::AcceleratorClass;

/// The outcome for each AcceleratorClass, by name.
pub type Outcomes = BTreeMap<String, Outcome>;

/// What came of one version of a class's spec.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    uid: Option<String>,
    generation: Option<i64>,
    pub problems: Vec<Problem>,
}

/// Why a class is not `Ready`.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// The condition's `reason`, which is a public name.
    pub reason: &'static str,
    pub message: String,
}

impl Outcome {
    /// An outcome without problems, for the class's present spec.
    pub fn of(class: &AcceleratorClass) -> Self {
        let (uid, generation) = (class.metadata.uid.clone(), class.metadata.generation);
        Self { uid, generation, problems: Vec::new() }
    }

    /// Whether the class still has the spec that this is the outcome of.
    pub fn is_about(&self, class: &AcceleratorClass) -> bool {
        self.uid == class.metadata.uid && self.generation == class.metadata.generation
    }
}
