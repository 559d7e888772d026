//! What the tests of every crate share: a fake Kubernetes API server, a way to wait, and the paths
//! of the built programs.
//!
//! This crate depends on none of the product's, so that any of them can use it, and so that the
//! fake shares no mistake with the code that it tests.

#![deny(missing_docs)]
#![expect(clippy::unwrap_used, clippy::panic, reason = "a test reports a failure by panicking")]

mod api_server;
mod program;
mod wait;

pub use api_server::{ApiServer, HookId, Listener, Reply, Request};
pub use http::Method;
pub use program::{agent_arguments, program};
pub use wait::{Wait, wait_for, wait_until};
