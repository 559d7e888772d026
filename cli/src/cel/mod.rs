//! Evaluates device selectors as the scheduler does, for `explain` and `usage`.
//!
//! ```text
//! selector ─► split ─► clauses ─► rewrite ─► Program ─► a Verdict for each device
//! ```
//!
//! A selector is split at its top-level `&&`, so that a command can say which clause refuses a
//! device. Each clause is compiled once, and evaluated once for each combination of the values that
//! it reads. What the CEL library cannot evaluate is [`Verdict::Unknown`], and is never guessed.

mod device;
mod evaluator;
mod membership;
mod program;
mod rewrite;
mod split;
mod verdict;

pub use device::Device;
pub use evaluator::{Clause, Evaluator};
pub use membership::Membership;
pub use verdict::Verdict;
