//! What the tests of every crate share: a fake Kubernetes API server and a way to wait.
//!
//! This crate depends on none of the product's, so that any of them can use it, and so that the
//! fake shares no mistake with the code that it tests.

#![deny(missing_docs)]
#![expect(clippy::unwrap_used, clippy::panic, reason = "a test reports a failure by panicking")]

mod api_server;
mod wait;

pub use api_server::{ApiServer, HookId, Listener, Reply, Request};
pub use http::Method;
pub use wait::{Wait, wait_for, wait_until};
