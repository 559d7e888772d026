//! Packs the agent's relocations where glibc can load them in that form.
//!
//! The loader reads the whole table of relocations, so it stays resident. Packing it saves half a
//! megabyte on every node. The image ships the glibc of the machine that builds it, so that is the
//! version which counts.

use std::env;
use std::process::Command;

/// The first glibc that reads packed relocations.
const OLDEST_GLIBC: (u32, u32) = (2, 36);

fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.strip_prefix("glibc ")?.trim().split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_native = env::var_os("HOST") == env::var_os("TARGET");
    if is_native && glibc_version() >= Some(OLDEST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
