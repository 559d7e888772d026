//! Links the hook statically however it is built, since it must run on hosts with any libc or none.
//!
//! Cargo can set `crt-static` only for a whole build, and the agent must stay dynamic to load
//! vendor libraries. So the C libraries that `std` asks for are shadowed, for this binary alone, by
//! linker scripts that name their archives.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if !env::var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu")) {
        return Ok(());
    }
    let dir = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    for library in ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"] {
        let archives = "GROUP(-l:libpthread.a -l:libdl.a -l:libc.a -l:libgcc_eh.a -l:libgcc.a)\n";
        fs::write(dir.join(format!("lib{library}.so")), archives)?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", dir.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}
