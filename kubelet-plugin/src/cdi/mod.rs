//! CDI specs: one file for each claim, derived from its record in the ledger.

mod builder;
mod dir;
mod hook;
pub mod name;
mod spec;

pub use builder::Builder;
pub use dir::SpecDir;
pub use spec::Spec;
