//! `polydra-hook link-libraries JSON`: an OCI `createContainer` hook that makes a driver's mounted
//! libraries loadable.
//!
//! It runs as the host's root on an image that nobody vouches for. So it is linked statically, reads
//! no environment variable, runs no other program (`ldconfig` included), and touches the image only
//! through [`rootfs::Rootfs`].

mod ldcache;
mod libraries;
mod rootfs;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

/// What the runtime writes to a hook's standard input.
#[derive(Deserialize)]
struct State {
    bundle: PathBuf,
}

#[derive(Deserialize)]
struct Config {
    root: Root,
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
    let args: Vec<_> = env::args_os().skip(1).collect();
    let libraries = match args.as_slice() {
        [verb, json] if verb == "link-libraries" => serde_json::from_slice(json.as_encoded_bytes())
            .context("cannot read the list of libraries")?,
        _ => bail!(
            "usage: polydra-hook link-libraries JSON <OCI-STATE; the container runtime runs this"
        ),
    };
    let state: State =
        serde_json::from_reader(io::stdin().lock()).context("cannot read the container's state")?;
    let config = fs::read(state.bundle.join("config.json"))
        .context("cannot read the bundle's config.json")?;
    let config: Config =
        serde_json::from_slice(&config).context("cannot parse the bundle's config.json")?;
    libraries::link(&rootfs::Rootfs::open(&state.bundle.join(config.root.path))?, &libraries)
}
