//! Stand-ins for the libraries and programs of the driver, where each platform keeps them.

use std::env::consts::ARCH;

use anyhow::Result;

use crate::Tree;

/// Soname and content.
const LIBRARIES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));
const SMI: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvidia-smi"));

/// Where a platform keeps the driver.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// In the host's own directories, as on Debian.
    Host,
    /// In the GPU Operator's driver container.
    GpuOperator,
    /// In GKE's directory under `/home/kubernetes`.
    Gke,
    /// Under `/usr/local`, as on Talos.
    Talos,
    /// Behind the links of Bottlerocket's system root.
    Bottlerocket,
}

/// The host's directories for the driver. All the others are below `root`.
struct Places {
    root: &'static str,
    libraries: String,
    programs: &'static str,
    firmware: &'static str,
}

impl Layout {
    /// Every layout.
    pub const ALL: [Self; 5] =
        [Self::Host, Self::GpuOperator, Self::Gke, Self::Talos, Self::Bottlerocket];

    fn places(self) -> Places {
        let debian = Places {
            root: "",
            libraries: format!("/usr/lib/{ARCH}-linux-gnu"),
            programs: "/usr/bin",
            firmware: "/lib/firmware",
        };
        match self {
            Self::Host => debian,
            Self::GpuOperator => Places { root: "/run/nvidia/driver", ..debian },
            Self::Gke => Places {
                root: "/home/kubernetes/bin/nvidia",
                libraries: "/lib64".into(),
                programs: "/bin",
                firmware: "/firmware",
            },
            Self::Talos => Places {
                libraries: "/usr/local/glibc/usr/lib".into(),
                programs: "/usr/local/bin",
                ..debian
            },
            Self::Bottlerocket => Places {
                root: "/x86_64-bottlerocket-linux-gnu/sys-root",
                libraries: "/usr/lib/nvidia/tesla".into(),
                ..debian
            },
        }
    }
}

pub fn install(tree: &Tree, layout: Layout, version: &str) -> Result<()> {
    let Places { root, libraries, programs, firmware } = layout.places();
    for (soname, content) in LIBRARIES {
        let stem = soname.trim_end_matches(|c: char| c.is_ascii_digit());
        let dir = format!(
            "{root}{libraries}{}",
            if stem.starts_with("libvdpau") { "/vdpau" } else { "" }
        );
        tree.executable(format!("{dir}/{stem}{version}"), content)?;
        tree.symlink(format!("{dir}/{soname}"), format!("{stem}{version}"))?;
    }
    tree.symlink(format!("{root}{libraries}/libnvidia-ml.so"), "libnvidia-ml.so.1")?;
    tree.executable(format!("{root}{programs}/nvidia-smi"), SMI)?;
    for chip in ["ga10x", "tu10x"] {
        tree.write(
            format!("{root}{firmware}/nvidia/{version}/gsp_{chip}.bin"),
            "simulated firmware\n",
        )?;
    }
    if matches!(layout, Layout::Bottlerocket) {
        tree.symlink("usr", format!("{root}/usr"))?;
        tree.symlink("lib", format!("{root}/lib"))?;
    }
    Ok(())
}

/// The stand-in `libcuda`, for an image that carries its own.
pub fn libcuda() -> &'static [u8] {
    LIBRARIES
        .iter()
        .find(|(soname, _)| *soname == "libcuda.so.1")
        .map_or(&[], |(_, content)| content)
}
