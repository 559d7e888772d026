//! The `AcceleratorClass`, and the DeviceClasses that follow from it. Nothing here calls a cluster.
//!
//! ```text
//! Spec ─► Check ─┬─► cel ─► the selectors of CLASS, CLASS.runtime.RUNTIME and CLASS.impl.NAME
//!                └─► holds ─► the implementation of a device, given its Attributes
//! ```
//!
//! A device belongs to the first implementation that matches it, whatever that one's stage.

mod attributes;
mod check;
mod class;
pub mod record;
mod rules;
mod spec;
mod status;
pub mod unserved;
mod variant;

pub use attributes::Attributes;
pub use check::{Check, quoted};
pub use class::{AcceleratorClass, KIND};
pub use rules::Rules;
pub use spec::{Capabilities, DriverRange, HostPerDevice, Implementation, Spec, Stage};
pub use status::{Counts, ImplementationStatus, Status};
pub use variant::{CLASS_LABEL, Variant};
