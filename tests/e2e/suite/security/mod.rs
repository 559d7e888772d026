//! What docs/security.md promises of the chart's roles and admission policies.

mod account;
mod agent;
mod controller;
mod page;
mod placement;
mod tenant;
mod uninstall;
