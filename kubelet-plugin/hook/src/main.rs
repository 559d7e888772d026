//! `polydra-hook VERB JSON HOST_ROOT`: an OCI `createRuntime` hook that does what CDI edits cannot.
//! It mounts a driver's files, makes its libraries loadable, creates symlinks and small files,
//! lends network interfaces, and refuses a container whose variables would mislead it, or whose
//! devices are no longer its claim's.
//!
//! It runs as the host's root on an image that nobody vouches for. So it is linked statically, reads
//! no environment variable, runs no other program (`ldconfig` included), and touches the image only
//! through [`rootfs::Rootfs`].

mod claim;
mod container;
mod elf_note;
mod files;
mod image_override;
mod interfaces;
mod libraries;
mod mounts;
mod netlink;
mod rootfs;
mod search_path;
mod variables;

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use polydra_model::{HookCall, Host};

use container::Container;

const USAGE: &str = "usage: polydra-hook \
                     link-libraries|create-files|lend-interfaces|check-variables|check-claim JSON \
                     HOST_ROOT <OCI-STATE; the container runtime runs this";

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("polydra-hook: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let [verb, json, host_root] = args.as_slice() else { bail!(USAGE) };
    let (container, host) = (Container::from_standard_input()?, Host::new(host_root));
    match verb.to_str() {
        Some(HookCall::LINK_LIBRARIES) => libraries::link(&container, &host, &argument(json)?),
        Some(HookCall::CREATE_FILES) => files::create(&container, &host, &argument(json)?),
        Some(HookCall::LEND_INTERFACES) => {
            interfaces::lend(container.pid, &argument::<Vec<_>>(json)?)
        }
        Some(HookCall::CHECK_VARIABLES) => variables::check(&container, &argument(json)?),
        Some(HookCall::CHECK_CLAIM) => claim::check(&container, argument(json)?),
        _ => bail!(USAGE),
    }
}

/// A long one comes in a file, whose path stands in its place.
fn argument<T: serde::de::DeserializeOwned>(word: &OsStr) -> Result<T> {
    let json = match Path::new(word).is_absolute() {
        true => fs::read(word).with_context(|| format!("cannot read {}", word.display()))?,
        false => word.as_encoded_bytes().to_vec(),
    };
    serde_json::from_slice(&json).context("cannot read the argument")
}
