//! The errors that families return, and how any error becomes one line of text.

use std::error::Error;

/// Something that a device needs is missing from the host. The host may yet change, so a retry
/// can succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct HostError(String);

impl HostError {
    /// An error with this message, which is shown after the name of the device.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// What was asked of a family cannot be done, so a retry does not help.
///
/// Only the family knows the possible causes, so this is a message for a person. It says what to
/// ask for instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(String);

impl Unsupported {
    /// A refusal with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// An error and those of its causes that it does not already quote, on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| Error::source(*cause)) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
