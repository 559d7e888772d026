//! What NVIDIA's user space expects of a container, on discrete GPUs and on Jetson alike.

use polydra_model::{LibraryOverride, OverrideRule};

pub const COMPAT_DIR: &str = "/usr/local/cuda/compat";
/// Vulkan's loader reads both, so the second serves where a volume covers the first.
pub const VULKAN_DIRS: (&str, &str) = ("/etc/vulkan", "/usr/share/vulkan");

/// Libraries, each with a name that programs open although no soname says so.
const ALIASES: &[(&str, &str)] = &[
    ("libcuda.so", "libcuda.so"),
    ("libnvidia-opticalflow.so", "libnvidia-opticalflow.so"),
    ("libnvidia-vulkan-producer.so", "libnvidia-vulkan-producer.so"),
    ("libGLX_nvidia.so", "libGLX_indirect.so.0"),
];

/// The further name by which programs open this file.
pub fn alias(file: &str) -> Option<String> {
    let entry = ALIASES.iter().find(|(stem, _)| file.starts_with(&format!("{stem}.")));
    entry.map(|(_, alias)| (*alias).to_owned())
}

/// CUDA's forward-compatibility libraries, which let an image run on an older driver than its own.
pub fn compatibility(dir: &str, host_version: &str, rule: OverrideRule) -> LibraryOverride {
    LibraryOverride {
        dir: dir.into(),
        prefix: "libcuda.so.".into(),
        note: ".note.cuda.fwd_compatibility".into(),
        host_version: host_version.into(),
        rule,
    }
}
