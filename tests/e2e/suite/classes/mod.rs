//! Accelerator classes, and what goes with them.

mod admission;
mod agreement;
mod canary;
pub mod class;
mod commands;
mod enforced;
mod extended;
mod generated;
mod guide;
mod images;
mod invented;
mod quota;
pub mod records;
mod stacks;
mod token;
mod validation;
