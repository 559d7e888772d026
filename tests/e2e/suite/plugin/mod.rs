//! Device-plugin mode, which the agent chooses by itself on a cluster without DRA. These tests
//! need such a cluster, and the others one with DRA.

mod allocation;
mod disks;
mod holders;
mod maintenance;
mod nodes;
mod token;
mod vendors;
