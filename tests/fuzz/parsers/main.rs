//! Properties and limits of the parsers that need no host.

#![cfg(test)]

mod device_config;
mod names;
mod node_config;
mod paths;
mod quantities;
