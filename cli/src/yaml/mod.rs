//! Changes YAML and JSON, and keeps all the text that need not change.
//!
//! A [`Source`] is a file's text. For each of its documents, a caller changes a copy of the
//! [`Value`], and has [`Document::edited`] find the edits. Of Kubernetes, this module knows only
//! how kubectl reads a file.

mod diagnostic;
mod json;
mod layout;
mod parse;
mod patch;
mod path;
mod render;
mod source;
mod stream;
mod tree;
mod value;

pub use diagnostic::{Diagnostic, Notes, is_templated};
pub use source::Source;
pub use stream::join;
pub use tree::Document;
pub use value::{Data, Value};
