//! Turns a ResourceClaim into the grants of a ledger record, and decides whether it may have them.
//!
//! Only [`fetch`] does any I/O.

pub mod allocation;
mod fetch;
mod refusal;
mod resolve;

pub use allocation::{Allocation, AllocationError};
pub use fetch::{AllocatedClaim, ClaimRef, FetchError, fetch};
pub use refusal::{Refusal, find_refusal};
pub use resolve::{inherit, resolve_grants};
