//! CDI specs: one file for each claim, derived from its record in the ledger.

mod adopted;
mod builder;
mod dir;
mod hook;
pub mod name;
mod spec;

pub use adopted::Adopted;
pub use builder::Builder;
pub use dir::SpecDir;
pub use spec::{ContainerEdits, Mount, Spec};
