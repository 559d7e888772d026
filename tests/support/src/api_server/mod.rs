//! A fake Kubernetes API server.
//!
//! ```text
//! kube::Client, in process ─┐
//!                           ├─► request log ─► the test's hooks ─► stored objects
//! a program, over loopback ─┘
//! ```
//!
//! It serves discovery, get, list, watch, create, update, patch and delete, with pages, selectors,
//! dry runs and conflicts. Objects are JSON, stored by their resource's plural name whatever the
//! API group or version. It has no schemas, defaults, finalizers, field managers or access control:
//! a test that needs such behaviour adds it with a hook.

mod reply;
mod request;
mod selector;
mod server;
mod store;
mod transport;
mod verbs;
mod watch;

pub use reply::Reply;
pub use request::Request;
pub use server::{ApiServer, HookId};
pub use transport::Listener;
