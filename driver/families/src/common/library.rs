//! Finds a vendor's library on the host, and loads it in the container of `polydra verify`.

#![allow(unsafe_code)]

use std::env::consts::ARCH;
use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::os::unix::{self, RTLD_NOW};
use polydra_model::{Host, Unsupported};

/// The host's library directories, if together they hold all of these libraries.
///
/// `vendor_dirs` are searched before the system's. The error says which library is missing.
pub fn host_copy(
    host: &Host,
    vendor_dirs: Vec<String>,
    libraries: &[&str],
) -> Result<Vec<PathBuf>, Unsupported> {
    let system_dirs = ["/usr/local", "/usr", ""].into_iter().flat_map(dirs_under);
    let candidates = vendor_dirs.into_iter().chain(system_dirs);
    let mut dirs = Vec::new();
    for dir in candidates.filter_map(|dir| host.resolve(dir).ok()) {
        if !dirs.contains(&dir) {
            dirs.push(dir);
        }
    }
    let has = |name: &str| dirs.iter().any(|dir| host.resolve(dir.join(Path::new(name))).is_ok());
    match libraries.iter().find(|name| !has(name)) {
        Some(missing) => Err(Unsupported::new(format!(
            "its runtime comes with the workload's image, and the host has no {missing} to try \
             instead"
        ))),
        None => Ok(dirs),
    }
}

/// The library directories below an installation prefix such as `/usr`.
pub fn dirs_under(prefix: &str) -> [String; 3] {
    [&format!("lib/{ARCH}-linux-gnu"), "lib64", "lib"].map(|dir| format!("{prefix}/{dir}"))
}

/// A loaded library. It is never unloaded, because a runtime's threads outlive the calls that start
/// them.
pub struct Library(ManuallyDrop<unix::Library>);

impl Library {
    pub fn open(name: &str) -> Result<Self, String> {
        // SAFETY: this runs the library's initializers, in a process that exists only to do so.
        let library = unsafe { unix::Library::open(Some(name), RTLD_NOW) };
        let library = library.map_err(|cause| format!("{name} does not load: {cause}"))?;
        Ok(Self(ManuallyDrop::new(library)))
    }

    /// # Safety
    ///
    /// `F` must be the function's type as the vendor's header gives it.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let symbol = unsafe { self.0.get::<F>(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|cause| cause.to_string())
    }
}

/// # Safety
///
/// `text` must be null or a C string.
pub unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for a pointer that is not null.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
