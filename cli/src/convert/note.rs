//! What the user is told about a place in a document.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// An offset into the document's text.
    pub at: Option<usize>,
    pub text: String,
}

impl Note {
    pub fn at(at: Option<usize>, text: impl Into<String>) -> Self {
        Self { at, text: text.into() }
    }
}

/// The marks of Helm, Jinja, `envsubst` and their like.
pub fn is_templated(text: &str) -> bool {
    ["{{", "{%", "$", "<%"].iter().any(|mark| text.contains(mark))
}
