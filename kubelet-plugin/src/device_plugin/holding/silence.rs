//! For how long each source of a survey has been failing.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use polydra_model::describe;
use tokio::time::Instant;

/// A source that is silent for longer is done without, except to move a device or take one over.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Pods,
    Checkpoint,
    PodResources,
    Runtime,
    /// The lookup of this family's device nodes.
    Nodes(&'static str),
}

/// The sources that failed in one survey, each with the cause.
#[derive(Default)]
pub struct Gaps(BTreeMap<Source, String>);

impl Gaps {
    pub fn or_default<T: Default>(&mut self, source: Source, answer: Result<T>) -> T {
        answer.unwrap_or_else(|error| {
            self.0.insert(source, describe(error.as_ref()));
            T::default()
        })
    }

    pub fn into_causes(self) -> Vec<String> {
        self.0.into_values().collect()
    }
}

/// Since when each silent source has been so.
#[derive(Default)]
pub struct Silences(BTreeMap<Source, Instant>);

impl Silences {
    /// Returns whether any source that failed is still waited for. `unasked` keeps its timer.
    pub fn note(&mut self, gaps: &Gaps, unasked: Option<Source>) -> bool {
        self.0.retain(|source, _| gaps.0.contains_key(source) || unasked == Some(*source));
        for source in gaps.0.keys() {
            self.0.entry(*source).or_insert_with(Instant::now);
        }
        let mut failing = self.0.iter().filter(|(source, _)| gaps.0.contains_key(source));
        failing.any(|(_, since)| since.elapsed() < PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use Source::{PodResources, Runtime};
    use tokio::time::advance;

    use super::*;

    fn failing(sources: &[Source]) -> Gaps {
        Gaps(sources.iter().map(|source| (*source, String::new())).collect())
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_fails_beside_a_long_silent_one_is_waited_for_each_time() {
        let mut silences = Silences::default();
        assert!(silences.note(&failing(&[PodResources]), None));
        for _ in 0..2 {
            advance(PATIENCE).await;
            assert!(!silences.note(&failing(&[]), Some(PodResources)));
            assert!(!silences.note(&failing(&[PodResources]), None));
            assert!(silences.note(&failing(&[PodResources, Runtime]), None));
            advance(PATIENCE).await;
            assert!(!silences.note(&failing(&[PodResources, Runtime]), None));
        }
    }
}
