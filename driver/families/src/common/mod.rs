//! Helpers that any family may use. Nothing here names a vendor.

pub mod admission;
pub mod bus;
pub mod changes;
pub mod dmem;
pub mod glob;
pub mod history;
pub mod ioctl;
pub mod labels;
pub mod library;
pub mod listing;
pub mod lost_layouts;
pub mod model_name;
pub mod names;
pub mod sensors;
mod shared;
pub mod sharing;
pub mod soname;
mod text;

pub use shared::{Section, Shared};
pub use text::comma_list;
