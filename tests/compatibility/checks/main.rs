//! The built programs and the chart, against what each release promised and stored.

#![cfg(test)]

mod chart;
mod claim_wire;
mod controller;
mod devices;
mod documents;
mod flags;
mod node;
mod programs;
mod promises;
mod rendering;
mod schema;
mod stored;
