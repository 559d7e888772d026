//! CDI specs: one file for each claim, derived from its record in the ledger.

mod builder;
mod dir;
pub mod env;
mod hook;
mod installed;
mod metadata;
mod spec;

pub use builder::Builder;
pub use dir::{SpecDir, write_spec_file};
pub use hook::working_hook;
pub use metadata::Metadata;
pub use spec::{ContainerEdits, Device, Spec};
