//! Serves Dynamic Resource Allocation: publishes the node's devices, and answers the kubelet.
//!
//! ```text
//! inventory, holders ─► publish ─► ResourceSlices ─► the scheduler allocates a claim
//! a pod is nominated ─► binding ─► Engine::reserve ─► the scheduler binds the pod
//! kubelet ─► registration socket ─► the path of the DRA socket
//! kubelet ─► DRA socket ─┬─► service ─► Engine::prepare, Engine::unprepare
//!                        └─► health  ─► the devices' health in pod statuses
//! ```
//!
//! [`Plugin`] owns both sockets. [`kubelet_gate`] finds out whether the kubelet can serve extended
//! resources through DRA, which decides whether they are published.

pub mod binding;
mod health;
pub mod kubelet_gate;
mod plugin;
pub mod publish;
mod registration;
mod service;
mod sockets;

pub use plugin::Plugin;
pub use sockets::Sockets;
