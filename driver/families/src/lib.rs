//! The accelerator families: one module for each vendor's kernel driver, behind the trait
//! [`Family`](polydra_model::Family). `docs/adding-a-family.md` shows how to add one.
//!
//! ```text
//! family/mod.rs    the list of all families
//!   ├─► Families   their instances, which discover devices and give them to containers
//!   └─► catalog    their vendors' names and rules, from which come:
//!         conversion, capacity   what the commands make of vendors' resources and labels
//!         probe                  how `polydra verify` tries a vendor's runtime
//!         examples/generate.rs   the chart's lists of vendors
//! common/          helpers that any family may use
//! ```
//!
//! Nothing outside `family/` branches on a vendor.

#![deny(missing_docs)]

pub mod capacity;
pub mod catalog;
mod common;
pub mod conversion;
mod family;
pub mod probe;
mod registry;

pub use family::{Flags, Settings, catalogs, run_as_child};

pub use registry::Families;
