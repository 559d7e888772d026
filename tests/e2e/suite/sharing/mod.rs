//! Sharing and partitioning, with the gates on and off.

mod binding;
mod limits;
mod mig;
mod mps;
mod neuron;
mod replicas;
mod scheduler;
mod shares;
