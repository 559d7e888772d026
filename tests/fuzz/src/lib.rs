//! Runs a property on inputs that follow from a seed alone, so that a failure can be replayed.
//!
//! A plain run tries the same first seeds every time. `hack/fuzz` sets `POLYDRA_FUZZ_SEED`, the
//! first seed, and `POLYDRA_FUZZ_SECONDS`, for how long each property goes on from there.

#![deny(missing_docs)]
#![allow(clippy::indexing_slicing, clippy::panic)]

pub mod mutate;

use std::time::{Duration, Instant};

pub use fastrand::Rng;

/// Names the seed if the property panics.
struct Case(u64);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {0} failed; replay it with: hack/fuzz --seed {0} --seconds 0", self.0);
        }
    }
}

/// Runs the property on this many seeds, or for as long as `hack/fuzz` says.
pub fn check(cases: u64, mut property: impl FnMut(&mut Rng)) {
    let first = setting("POLYDRA_FUZZ_SEED").unwrap_or(0);
    let time = setting("POLYDRA_FUZZ_SECONDS").map(Duration::from_secs);
    let (started, mut done) = (Instant::now(), 0);
    while done == 0 || time.map_or(done < cases, |time| started.elapsed() < time) {
        let case = Case(first.wrapping_add(done));
        property(&mut Rng::with_seed(case.0));
        done += 1;
    }
    eprintln!("{done} cases from seed {first}");
}

/// One of the values, of which there must be at least one.
pub fn pick<'a, T>(rng: &mut Rng, all: &'a [T]) -> &'a T {
    &all[rng.usize(..all.len())]
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name}: expected a number, found {text:?}")))
}
