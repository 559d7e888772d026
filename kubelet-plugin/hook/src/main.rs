//! `polydra-hook VERB JSON HOST_ROOT`: an OCI `createRuntime` hook that does what CDI edits cannot.
//!
//! The agent names the hook in the CDI specs that it writes. The container runtime then runs it
//! once for each verb, after it has made the container's mounts and before the container starts.
//! A failure stops the container, and the message appears in the pod's events.
//!
//! | Verb | Module | What it does |
//! |---|---|---|
//! | `link-libraries` | [`libraries`] | Mounts a driver's libraries and makes them loadable |
//! | `create-files` | [`files`] | Creates mounts, symlinks and small files |
//! | `lend-interfaces` | [`interfaces`] | Gives the pod its devices' network interfaces |
//! | `check-variables` | [`check_variables`] | Refuses variables that would mislead |
//! | `check-claim` | [`check_claim`] | Refuses devices that are no longer the claim's |
//! | `check-service` | [`check_service`] | Refuses a container whose daemon is not running |
//! | `limit-memory` | [`limit_memory`] | Has the agent hold the container to its shares |
//!
//! The hook runs as the host's root on an untrusted image. It is therefore linked statically, reads
//! no environment variable, runs no other program (not even `ldconfig`), and touches the image only
//! through [`rootfs::Rootfs`].

mod agent;
mod check_claim;
mod check_service;
mod check_variables;
mod container;
mod elf_note;
mod error;
mod files;
mod image_override;
mod interfaces;
mod libraries;
mod limit_memory;
mod mounts;
mod netlink;
mod rootfs;
mod search_path;

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use polydra_model::{HookCall, Host};

use container::Container;

const USAGE: &str = "usage: polydra-hook \
                     link-libraries|create-files|lend-interfaces|check-variables|check-claim|\
                     check-service|limit-memory JSON HOST_ROOT <OCI-STATE; the container runtime \
                     runs this";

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
        Some(HookCall::CHECK_VARIABLES) => check_variables::check(&container, &argument(json)?),
        Some(HookCall::CHECK_CLAIM) => check_claim::check(&container, argument(json)?),
        Some(HookCall::CHECK_SERVICE) => check_service::check(&host, &argument::<String>(json)?),
        Some(HookCall::LIMIT_MEMORY) => limit_memory::limit(&container, &argument(json)?),
        _ => bail!(USAGE),
    }
}

/// Parses the JSON argument. A long argument is passed as the absolute path of a file with it.
fn argument<T: serde::de::DeserializeOwned>(json_or_path: &OsStr) -> Result<T> {
    let json = match Path::new(json_or_path).is_absolute() {
        true => fs::read(json_or_path)
            .with_context(|| format!("cannot read {}", json_or_path.display()))?,
        false => json_or_path.as_encoded_bytes().to_vec(),
    };
    serde_json::from_slice(&json).context("cannot read the argument")
}
