//! The commands that make, show and change AcceleratorClasses.
//!
//! ```text
//! new-class ─► canary ─► accept ─► promote ─► validated ─► rollback ─► retired
//!                          └─► evidence ─┘└─► trace ◄─────────┘
//! ```
//!
//! `classes` shows where each implementation stands.

mod evidence;
pub mod list;
pub mod new;
pub mod stage;
mod starting_point;
mod trace;
