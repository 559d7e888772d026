//! CDI specs: one file for each claim, derived from its record in the ledger.

mod adopted;
mod builder;
mod dir;
pub mod env;
mod hook;
mod installed;
mod metadata;
pub mod name;
mod spec;

pub use adopted::Adopted;
pub use builder::Builder;
pub use dir::SpecDir;
pub use hook::working_hook;
pub use metadata::Metadata;
pub use spec::{ContainerEdits, Spec};
