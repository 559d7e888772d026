//! The daemon that a holder's [channel](polydra_model::channels) needs.
//!
//! ```text
//! the host's daemon:  ask it ─► grant
//! our own:            reserve in the ledger ─► take an index among the peers ─► ask the supervisor
//!                                           ─► wait until it is ready ─► grant
//! ```

mod error;
pub mod host_daemon;
mod own_daemon;
mod peers;

pub use error::ChannelError;
pub use own_daemon::OwnDaemon;
