//! The plain values that the agent's tasks share.
//!
//! Most values travel in a `tokio::sync::watch` channel: one task produces the value, and any
//! number of tasks read it or wait for it to change. [`sources::Sources`] bundles the channels that
//! most readers need. This module holds only the values and their handles. The loops that produce
//! or consume them live in higher layers, so that reading a value never imports its producer.
//!
//! | Value | Produced by | Consumed by |
//! |---|---|---|
//! | [`node`], [`config`], [`dra_api`], [`inventory`] | `discovery` | every layer |
//! | [`leader`] | `election` | tasks that write to the cluster |
//! | [`serving`] | `migration` | both APIs, status |
//! | [`kubelet_gate`] | `dra` | publishing, status |
//! | [`checks`], [`events`], [`operations`], [`signals`], [`claim_statuses`] | any | `status` |
//!
//! [`tasks`] supervises those loops. [`availability`], [`pacer`], [`pods`] and [`sockets`] are
//! small helpers that several layers share.

pub mod availability;
mod channel;
pub mod checks;
pub mod claim_statuses;
pub mod config;
pub mod dra_api;
pub mod events;
pub mod health;
pub mod inventory;
pub mod kubelet_gate;
pub mod leader;
pub mod node;
pub mod operations;
pub mod pacer;
pub mod pods;
pub mod serving;
pub mod signals;
pub mod sockets;
pub mod sources;
pub mod tasks;

pub use channel::send_if_different;
