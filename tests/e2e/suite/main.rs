//! The end-to-end suite: a real two-node cluster with the chart installed, as `hack/demo` leaves
//! it. Only the hardware is simulated. Tests run one at a time, and each ends by checking that it
//! left no claim in a ledger and no CDI spec.

#![cfg(test)]

use polydra_e2e as harness;

mod autoscalers;
mod claim_status;
mod claims;
mod classes;
mod config;
mod containers;
mod driver;
mod failed_upgrades;
mod families;
mod fleet;
mod gitops;
mod handover;
mod hardware;
mod health;
mod images;
mod install;
mod interruptions;
mod kubelet_gate;
mod last_release;
mod ledger;
mod maintenance;
mod migration;
mod nics;
mod operator;
mod other_driver;
mod partitions;
mod passthrough;
mod placement;
mod plugin;
mod reallocation;
mod restarts;
mod security;
mod several_claims;
mod sharing;
mod skew;
mod slices;
mod status;
mod topology;
mod tutorials;
mod uninstall;
mod verify;
mod vm;
