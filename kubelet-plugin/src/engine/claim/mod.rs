//! Turns a ResourceClaim into the grants of a ledger record, and decides whether it may have them.
//!
//! Only [`fetch`], [`class`] and [`peers`] do any I/O.

pub mod allocation;
mod class;
mod fetch;
mod passthrough;
mod peers;
mod refusal;
mod resolve;
mod shares;

pub use allocation::{Allocation, AllocationError};
pub use class::{device_classes, evicting_class, read_class, requests_for_rdma};
pub use fetch::{AllocatedClaim, ClaimRef, FetchError, fetch};
pub use peers::{PeerError, check_peers};
pub use refusal::{Refusal, find_refusal};
pub use resolve::{inherit, resolve_grants};
pub use shares::ShareRefusal;
