//! What the families `nvidia` and `jetson` share: CUDA, and NVIDIA's Kubernetes software. This
//! module is not a family itself.

mod capability;
mod hardware;
mod probe;
pub mod takeover;
mod upgrade;
mod user_space;
pub mod vendor;

pub use capability::set_capability;
pub use hardware::{JETSON_RELEASE, is_gpu, is_jetson};
pub use probe::PROBE;
pub use user_space::{COMPAT_DIR, VULKAN_DIRS, alias, compatibility};
