//! What the user is told about a place in a document.

/// A warning or an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// The byte offset in the document's text. `None` stands for its first line.
    pub offset: Option<usize>,
    pub text: String,
}

impl Diagnostic {
    pub fn at(offset: Option<usize>, text: impl Into<String>) -> Self {
        Self { offset, text: text.into() }
    }
}

/// What there is to say about one document.
#[derive(Default)]
pub struct Notes {
    pub warnings: Vec<Diagnostic>,
    /// Why something was left as it is.
    pub errors: Vec<Diagnostic>,
}

/// Whether the text has the syntax of a template for Helm, Jinja, `envsubst` or the like.
pub fn is_templated(text: &str) -> bool {
    ["{{", "{%", "$", "<%"].iter().any(|mark| text.contains(mark))
}
