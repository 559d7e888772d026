//! A TPU slice is a set of chips, on one or more hosts, that the inter-chip links join.

use super::chips::Generation;
use super::facts::Facts;
use super::shape::Shape;

/// This host's part in its slice.
#[derive(Clone)]
pub struct Slice {
    pub generation: &'static Generation,
    pub facts: Facts,
    pub shape: Shape,
    pub host_chips: usize,
    pub node_ip: Option<String>,
}
