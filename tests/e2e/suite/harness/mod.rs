mod case;
mod cluster;
mod image;
mod node;
mod objects;
pub mod other_driver;

pub use case::Case;
pub use cluster::*;
pub use image::load_image;
pub use node::{AMD, NVIDIA, Node};
pub use objects::*;
pub use serde_json::{Value, json};
