//! The files by which Vulkan, EGL, OpenCL, OptiX and an X server find the driver, and the two that
//! keep its libraries to the container's own GPUs.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use polydra_model::host::fact;
use polydra_model::{ChangedLine, Files, Host, Libraries, NodeMask};
use serde_json::Value;

use crate::family::cuda::VULKAN_DIRS;
use crate::family::nvidia::install::Install;
use crate::family::nvidia::procfs;

/// Where the loaders' files are, below the driver's root. NixOS has `share`, and GKE has `vulkan`
/// in the root itself.
const CONFIG_DIRS: &[&str] = &["/etc", "/usr/local/share", "/usr/share", "/share", "/"];

/// Each file that names a library for a loader: its directory in the container, and its path
/// below that and below one of [`CONFIG_DIRS`].
const LOADER_FILES: &[(&str, &str)] = &[
    ("/etc", "vulkan/icd.d/nvidia_icd.json"),
    ("/etc", "vulkan/icd.d/nvidia_layers.json"),
    ("/etc", "vulkan/implicit_layer.d/nvidia_layers.json"),
    ("/etc", "OpenCL/vendors/nvidia.icd"),
    ("/usr/share", "glvnd/egl_vendor.d/10_nvidia.json"),
    ("/usr/share", "egl/egl_external_platform.d/09_nvidia_wayland2.json"),
    ("/usr/share", "egl/egl_external_platform.d/10_nvidia_wayland.json"),
    ("/usr/share", "egl/egl_external_platform.d/15_nvidia_gbm.json"),
    ("/usr/share", "egl/egl_external_platform.d/20_nvidia_xcb.json"),
    ("/usr/share", "egl/egl_external_platform.d/20_nvidia_xlib.json"),
];

/// Files that the container gets below `/usr/share`.
const DATA_FILES: &[&str] = &[
    "nvidia/nvoptix.bin",
    "X11/xorg.conf.d/10-nvidia.conf",
    "X11/xorg.conf.d/nvidia-drm-outputclass.conf",
];

const X_MODULES: &str = "/usr/lib/xorg/modules";
const PROFILE_DIR: &str = "/etc/nvidia/nvidia-application-profiles-rc.d";
const PROFILE: &str = concat!(
    r#"{"profiles": [{"name": "polydra", "settings": ["EGLVisibleDGPUDevices", MASK]}], "#,
    r#""rules": [{"pattern": [], "profile": "polydra"}]}"#,
);

/// Adds to `libraries` a link for each path by which a loader file names one of them.
pub fn files(
    host: &Host,
    install: &Install,
    library_dirs: &[PathBuf],
    libraries: &mut Libraries,
) -> Files {
    let find = |dirs: &[PathBuf], name: &str| {
        let mut found = dirs.iter().filter_map(|dir| install.locate(host, dir.join(name)));
        found.find(|file| host.path(file).is_file())
    };
    let config_dirs = Vec::from_iter(CONFIG_DIRS.iter().map(PathBuf::from));
    let mut files = guards();
    for (dir, name) in LOADER_FILES {
        // RPMs and NixOS put the architecture in the name.
        let for_architecture = name.replace(".json", &format!(".{ARCH}.json"));
        let path = Path::new(dir).join(name);
        let file = find(&config_dirs, name).or_else(|| find(&config_dirs, &for_architecture));
        if let Some(file) = file.filter(|file| serves(libraries, &path, &host.path_to_read(file))) {
            files.mounts.insert(path, file);
        }
    }
    files.second_choices.insert(VULKAN_DIRS.0.into(), VULKAN_DIRS.1.into());
    for name in DATA_FILES {
        // Debian keeps OptiX's data beside the libraries.
        let beside_libraries = || find(library_dirs, name.strip_prefix("nvidia/")?);
        let file = find(&config_dirs, name).or_else(beside_libraries);
        files.mounts.extend(file.map(|file| (Path::new("/usr/share").join(name), file)));
    }

    let glx_server = format!("libglxserver_nvidia.so.{}", install.version);
    for (kind, name) in [("drivers", "nvidia_drv.so"), ("extensions", &glx_server)] {
        let Some(file) = find(&x_module_dirs(library_dirs, kind), name) else { continue };
        let path = Path::new(X_MODULES).join(kind).join(name);
        let loaded_as = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
        for modules in [X_MODULES, "/usr/lib64/xorg/modules"] {
            files.links.insert(Path::new(modules).join(kind).join(loaded_as), path.clone());
        }
        files.links.remove(&path);
        files.mounts.insert(path, file);
    }
    files
}

fn x_module_dirs(library_dirs: &[PathBuf], kind: &str) -> Vec<PathBuf> {
    let below = ["nvidia/xorg".into(), "nvidia/current".into()]
        .into_iter()
        .chain(["xorg/modules", "xorg/modules/updates"].map(|dir| Path::new(dir).join(kind)));
    below.flat_map(|below| library_dirs.iter().map(move |dir| dir.join(&below))).collect()
}

/// Two files that keep the driver to the container's GPUs. Without them, EGL and Vulkan list every
/// GPU of the host, and a root process makes dead nodes for those, which fool programs that count
/// nodes.
fn guards() -> Files {
    let mut files = Files::default();
    let profile = NodeMask { nodes: "/dev/nvidia".into(), text: PROFILE.into() };
    let path = Path::new(PROFILE_DIR).join("10-container.conf");
    files.node_masks.insert(path.clone(), profile);
    files.second_choices.insert(path, "/usr/share/nvidia/nvidia-application-profiles-rc".into());
    let (from, to) = ("ModifyDeviceFiles: 1".into(), "ModifyDeviceFiles: 0".into());
    files.proc_lines.insert(procfs::PARAMETERS.into(), ChangedLine { from, to });
    files
}

/// Whether the loader file is worth mounting at `path`. One that names a library which the
/// container will not have would only hide the image's own file.
fn serves(libraries: &mut Libraries, path: &Path, file: &Path) -> bool {
    named_libraries(&fact(file).unwrap_or_default()).iter().all(|named| {
        let name = named.rsplit('/').next().unwrap_or_default();
        let mut all = libraries.files.iter_mut();
        let Some((_, library)) =
            all.find(|(file, library)| *file == name || library.names.contains(name))
        else {
            return false;
        };
        // The host's path for the library need not be ours.
        let link = path.with_file_name(named);
        if named.contains('/') && link.parent() != Some(&libraries.dir) {
            library.links.insert(link);
        }
        true
    })
}

/// The libraries that a loader file names. OpenCL's file is just the name. The others are JSON,
/// with one entry or a list of them.
fn named_libraries(text: &str) -> Vec<String> {
    let Ok(manifest) = serde_json::from_str::<Value>(text) else {
        return Vec::from_iter(text.lines().next().map(|line| line.trim().to_owned()));
    };
    let listed = manifest.get("layers").and_then(Value::as_array).into_iter().flatten();
    let entries = ["ICD", "layer"].iter().filter_map(|key| manifest.get(key)).chain(listed);
    entries.filter_map(|entry| Some(entry.get("library_path")?.as_str()?.to_owned())).collect()
}
