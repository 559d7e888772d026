//! The scheduler's allocator, repeated here to tell whether a pod's claims fit.
//!
//! ```text
//! ClaimSpec ─► claim ─► fit (each node that node_filters allow) ─► candidates ─► search ─► Outcome
//! ```
//!
//! The search follows the API's rules. Where a release's scheduler departs from them, [`faults`]
//! replays what it does instead.

mod candidates;
mod claim;
mod faults;
mod fit;
mod node_filters;
mod outcome;
mod search;

pub use candidates::{MAX_DEVICES, has_capacity_for};
pub use claim::{Claim, Compiler, Constraint, MissingClass, Objection, Request, objection};
pub use faults::{distinct_attribute_warning, enforces_distinct_attribute, timeout_advice};
pub use fit::{Allocator, Fit};
pub use node_filters::{Exclusion, exclusion};
pub use outcome::Outcome;
