//! `polydra-hook VERB JSON`: an OCI hook that does what CDI edits cannot. It makes mounted
//! libraries loadable, creates symlinks and small files, and lends network interfaces.
//!
//! It runs as the host's root on an image that nobody vouches for. So it is linked statically, reads
//! no environment variable, runs no other program (`ldconfig` included), and touches the image only
//! through [`rootfs::Rootfs`].

mod files;
mod interfaces;
mod ldcache;
mod libraries;
mod mounts;
mod netlink;
mod rootfs;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

/// What the runtime writes to a hook's standard input.
#[derive(Deserialize)]
struct State {
    bundle: PathBuf,
    pid: Option<u32>,
}

#[derive(Deserialize)]
struct Config {
    root: Root,
    #[serde(default)]
    mounts: Vec<Mount>,
}

#[derive(Deserialize)]
struct Mount {
    destination: PathBuf,
    r#type: Option<String>,
}

#[derive(Deserialize)]
struct Root {
    path: PathBuf,
}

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
    const USAGE: &str = "usage: polydra-hook link-libraries|create-files|lend-interfaces JSON <OCI-STATE; the container runtime runs this";
    let args: Vec<_> = env::args_os().skip(1).collect();
    let [verb, json] = args.as_slice() else { bail!(USAGE) };
    let state = || {
        serde_json::from_reader::<_, State>(io::stdin().lock())
            .context("cannot read the container's state")
    };
    match verb.to_str() {
        Some("link-libraries") => libraries::link(&open_rootfs(&state()?)?, &argument(json)?),
        Some("create-files") => files::create(&open_rootfs(&state()?)?, &argument(json)?),
        Some("lend-interfaces") => {
            let container = state()?.pid.context("the container has no process")?;
            interfaces::lend(container, &argument::<Vec<_>>(json)?)
        }
        _ => bail!(USAGE),
    }
}

fn argument<T: serde::de::DeserializeOwned>(json: &std::ffi::OsStr) -> Result<T> {
    serde_json::from_slice(json.as_encoded_bytes()).context("cannot read the argument")
}

fn open_rootfs(state: &State) -> Result<rootfs::Rootfs> {
    let config = fs::read(state.bundle.join("config.json"))
        .context("cannot read the bundle's config.json")?;
    let config: Config =
        serde_json::from_slice(&config).context("cannot parse the bundle's config.json")?;
    let dev = config.mounts.iter().rfind(|mount| mount.destination == Path::new("/dev"));
    let asks_for_own_dev = dev.is_some_and(|mount| mount.r#type.as_deref() == Some("tmpfs"));
    rootfs::Rootfs::open(&state.bundle.join(config.root.path), asks_for_own_dev)
}
