//! Reaching a cluster the way kubectl does, and reading as much of it as the user may.
//!
//! [`Flags`] makes the client. A [`Collection`] is read through `polydra-kubernetes`, and the
//! answer is an [`Access`], since a command goes on without what it may not see.

mod access;
mod collection;
mod connect;
mod proxy;
mod reports;
mod user;

pub use access::{Access, Listed, Reach};
pub use collection::{Collection, POLYDRA_API, dra_version};
pub use connect::Flags;
pub use proxy::drop_unreadable_exemptions;
pub use reports::{Reports, reports_by_node, status_of};
pub use user::user;

/// The releases to upgrade to from one whose scheduler a claim can crash. The earlier patches of
/// 1.35 and 1.36 have a crash of their own.
pub const WITHOUT_CRASHES: &str = "1.35.6, 1.36.2 or a later patch";
