//! What a manifest that was written for a vendor's device plugin asks for, as a claim would say it.
//!
//! The rules come from each family's [`Conversion`](crate::catalog::Conversion).

mod any_set;
mod resources;

pub use any_set::AnySet;
pub use resources::{Offer, Resource, dra_class, is_rdma_resource, is_vendor_label, resource};

pub use crate::catalog::{ANY_CLASS, Condition, DraClass, PeerRule, Set};
