//! Compiles the stand-ins, which the crate embeds so that it works anywhere.

use std::env;
use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// Soname, and a source file or a directory of them.
const LIBRARIES: &[(&str, &str)] = &[
    ("libnvidia-ml.so.1", "nvml"),
    ("libcuda.so.1", "cuda.c"),
    ("libcudadebugger.so.1", "empty.c"),
    ("libEGL_nvidia.so.0", "empty.c"),
    ("libGLX_nvidia.so.0", "empty.c"),
    ("libnvcuvid.so.1", "empty.c"),
    ("libnvidia-allocator.so.1", "empty.c"),
    ("libnvidia-cfg.so.1", "empty.c"),
    ("libnvidia-encode.so.1", "empty.c"),
    ("libnvidia-nvvm.so.4", "empty.c"),
    ("libnvidia-opencl.so.1", "empty.c"),
    ("libnvidia-opticalflow.so.1", "empty.c"),
    ("libnvidia-ptxjitcompiler.so.1", "empty.c"),
    ("libvdpau_nvidia.so.1", "empty.c"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=standin");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let compiler = cc::Build::new().opt_level(1).debug(false).warnings(true).try_get_compiler()?;
    let compile = |name: &str, source: &str, flags: &[&str]| -> Result<(), Box<dyn Error>> {
        let source = Path::new("standin").join(source);
        let mut sources: Vec<_> = match source.read_dir() {
            Ok(dir) => dir.flatten().map(|entry| entry.path()).collect(),
            Err(_) => vec![source],
        };
        sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
        sources.sort();
        let mut command = compiler.to_command();
        command.args(sources).args(flags).args(["-s", "-ldl", "-o"]).arg(out.join(name));
        command
            .status()?
            .success()
            .then_some(())
            .ok_or_else(|| format!("cannot compile {name}").into())
    };
    let mut table = String::from("&[\n");
    for (soname, source) in LIBRARIES {
        compile(soname, source, &["-shared", &format!("-Wl,-soname,{soname}")])?;
        writeln!(table, "({soname:?}, include_bytes!({:?})),", out.join(soname))?;
    }
    compile("ioctl.so", "ioctl.c", &["-shared"])?;
    compile("nvidia-cuda-mps", "mps.c", &[])?;
    // The agent runs this one with the simulated host as its root, where there is no libc.
    compile("nvidia-imex", "imex.c", &["-static"])?;
    compile("nvidia-smi", "smi.c", &[])?;
    Ok(std::fs::write(out.join("libraries.rs"), table + "]")?)
}
