//! The `AcceleratorClass`, and the DeviceClasses that follow from it.
//!
//! An admin writes a [`Spec`]: the capabilities that a workload needs, and the implementations
//! (kinds of hardware) that are trusted to give them. [`Rules`] turns it into [`Check`]s, which the
//! scheduler evaluates as CEL and our own programs evaluate directly:
//!
//! ```text
//! Spec ─► Check ─┬─► cel ─► the selectors of CLASS, CLASS.runtime.RUNTIME and CLASS.impl.NAME
//!                └─► holds ─► the implementation of a device, given its Attributes
//! ```
//!
//! A device belongs to the first implementation that matches it, whatever that one's stage.

mod attributes;
mod bounds;
mod check;
pub mod record;
mod record_event;
mod rules;
mod spec;
mod stage;
mod status;
pub mod unserved;
mod validation;
mod variant;

pub use attributes::Attributes;
pub use bounds::{Acceptance, Bounds};
pub use check::{Check, quoted};
pub use rules::Rules;
pub use spec::{
    AcceleratorClass, Capabilities, DriverRange, HostPerDevice, Implementation, Preference, Spec,
};
pub use stage::Stage;
pub use status::{Counts, ImplementationStatus, Status};
pub use validation::MAX_IMPLEMENTATIONS;
pub(crate) use validation::metadata_schema;
pub use variant::{CLASS_LABEL, Variant};

/// The kind of the resource.
pub const KIND: &str = "AcceleratorClass";
