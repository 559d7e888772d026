//! How the tasks of this module deal with a request that has failed.

use std::time::Duration;

use polydra_kubernetes::ApiError;

/// How long a task waits before it repeats a request that failed.
pub const RETRY: Duration = Duration::from_secs(5);
const MAX_MESSAGE_CHARS: usize = 1000;

/// The cause, for a log line or a condition. A refusal is cut short, since the API server may
/// quote the whole object in it.
pub fn message(error: &ApiError) -> String {
    match error {
        ApiError::Refused { message, .. } => message.chars().take(MAX_MESSAGE_CHARS).collect(),
        ApiError::Unreachable(cause) => cause.clone(),
        other => other.to_string(),
    }
}

/// Whether someone else changed or deleted the object after we read it. The watch then reports
/// that change, so the failure is not worth a warning.
pub fn is_outdated(error: &ApiError) -> bool {
    error.is_not_found() || error.is_conflict()
}
