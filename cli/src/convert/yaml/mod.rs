//! Changes YAML and JSON, and keeps all the text that need not change.
//!
//! A caller parses a [`Document`], changes a copy of its [`Value`], and has [`rewrite`] find the
//! edits. Nothing here knows Kubernetes.

mod layout;
mod parse;
mod patch;
mod render;
mod tree;
mod value;

pub use patch::rewrite;
pub use render::Style;
pub use tree::Document;
pub use value::{Data, Value};
