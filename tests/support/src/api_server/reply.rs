//! What the server, or a hook in its place, does with a request.

use std::time::Duration;

use serde_json::{Value, json};

/// What is done with a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// Answers with this HTTP status and JSON body.
    Json(u16, Value),
    /// Answers with this HTTP status and body, which need not be JSON.
    Bytes(u16, Vec<u8>),
    /// Waits on Tokio's clock, and then answers from the stored objects.
    Delay(Duration),
    /// Never answers.
    Hang,
}

impl Reply {
    /// A success with this body.
    pub fn ok(body: Value) -> Self {
        Self::Json(200, body)
    }

    /// A failure with the usual reason for this HTTP status, and the message `error CODE`.
    pub fn error(code: u16) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            409 => "Conflict",
            410 => "Expired",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            _ => "",
        };
        Self::failure(code, reason, &format!("error {code}"))
    }

    /// A failure whose `Status` has this reason and message.
    pub fn failure(code: u16, reason: &str, message: &str) -> Self {
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code, "reason": reason, "message": message,
        });
        Self::Json(code, status)
    }
}
