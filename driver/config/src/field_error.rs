//! A value in a document that is well formed but makes no sense.

/// What is wrong with a field. The path grows as the error is passed up towards the document.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {message}")]
pub struct FieldError {
    path: String,
    message: String,
}

impl FieldError {
    /// An error in the field at `path`, which is relative to the value that is being checked.
    pub fn at(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }

    /// An error in the whole of the value that is being checked.
    pub fn here(message: impl Into<String>) -> Self {
        Self::at("", message)
    }

    /// The same error, as seen from the value that has the checked one at `parent`.
    pub fn within(self, parent: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{parent}{dot}{}", self.path), ..self }
    }
}
