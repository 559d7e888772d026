//! CDI specs, which tell the container runtime what to give a container.
//!
//! Each holder has one spec file, which derives from its record in the ledger. [`Builder`] asks the
//! families for their edits and makes a [`Spec`] of them. The ledger writes that into the
//! [`SpecDir`]. What CDI cannot express is done by `polydra-hook`, which the spec names.

mod builder;
mod dir;
pub mod env;
mod error;
mod extras;
mod hook;
mod installed;
mod limits;
mod metadata;
mod selinux;
mod spec;

pub use builder::{Builder, BuiltSpec};
pub use dir::{SpecDir, write_spec_file};
pub use error::BuildError;
pub use hook::{HookCannotRun, working_hook};
pub use metadata::Metadata;
pub use selinux::share_with_containers;
pub use spec::{ContainerEdits, Device, Spec};
