//! Asks the container runtime, over CRI, whether it will act on our CDI specs and what it has given
//! its containers.

mod attempts;
mod connection;
pub mod containers;
mod error;
mod settings;
#[cfg(test)]
mod tests;

pub use connection::Runtime;
pub use error::RuntimeError;
pub use settings::CdiUnusable;
