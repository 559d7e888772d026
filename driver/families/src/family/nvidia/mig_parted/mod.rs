//! The config of NVIDIA's MIG manager, as a source of fixed layouts.
//!
//! A node label chooses one entry of the [`file`], which gives each GPU a goal. [`decision`] turns
//! a goal into a rule for the layout engine, and [`selection`] does so for one discovery. While the
//! [`manager`] itself runs, the GPUs are left to it.

mod decision;
mod file;
mod manager;
mod profile;
mod selection;

pub use file::MigPartedConfig;
pub use manager::LeftToManager;
pub use selection::Selection;
