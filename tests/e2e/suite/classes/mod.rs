//! Accelerator classes, and what goes with them.

mod agreement;
mod canary;
mod class;
mod commands;
mod generated;
mod guide;
mod images;
mod records;
mod stacks;
mod validation;
