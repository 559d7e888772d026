//! Faults of the agent's files. They are on the node's two small file systems.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::{Hit, agents, pick};
use crate::hosts::{AGENT_DIR, CDI_DIR, Host, name_of};
use crate::within;

/// The most that is written. It is more than either file system holds, and too little to fill any
/// other.
const MOST_BYTES: u64 = 20 << 20;

fn either(rng: &mut Rng) -> &'static str {
    if rng.u8(..3) == 0 { CDI_DIR } else { AGENT_DIR }
}

pub fn fill(host: &'static Host, rng: &mut Rng) -> Result<Hit> {
    let dir = either(rng);
    let path = host.path(dir)?;
    let write = |size| {
        // A file with no name is freed when it is closed.
        let mut file = tempfile::tempfile_in(&path)?;
        let written = io::copy(&mut io::repeat(0).take(size), &mut file);
        // The disk then gives back what it had set aside for the delayed write.
        file.sync_all()?;
        anyhow::Ok((file, written.is_err_and(|error| error.kind() == ErrorKind::StorageFull)))
    };
    let mut filler = vec![write(MOST_BYTES)?];
    // A large write fails while small ones still fit.
    while filler.len() < 2 || filler.last().is_some_and(|(_, is_full)| !is_full) {
        ensure!(filler.len() < 500, "{dir} does not fill");
        filler.push(write(1)?);
    }
    Ok(Hit::of(dir).until(move || {
        drop(filler);
        Ok(())
    }))
}

/// Makes a directory read-only in the agent's mounts alone, since the kernel will not remount a
/// file system that has a file open for writing.
pub fn make_read_only(host: &'static Host, rng: &mut Rng) -> Result<Hit> {
    let (dir, agent) = (either(rng), pick(rng, agents(host)?, "agent")?);
    let dir = if dir == CDI_DIR { "/var/run/cdi" } else { dir };
    let process = host.path(&format!("/proc/{agent}"))?;
    host.run(&["mount", "-N", &agent, "--bind", "-o", "ro", dir, dir])?;
    let probe = tempfile::tempfile_in(process.join("root").join(dir.trim_start_matches('/')));
    let undo = move || {
        within(super::AIM, || match process.join("root").exists() {
            true => host.run(&["mount", "-N", &agent, "-o", "remount,bind,rw", dir, dir]).map(drop),
            false => Ok(()),
        })
    };
    if !probe.is_err_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem) {
        undo()?;
        anyhow::bail!("{dir} did not become read-only");
    }
    Ok(Hit::of(dir).until(undo))
}

pub fn damage_ledger(host: &Host, rng: &mut Rng) -> Result<Hit> {
    let (how, record) = (rng.u8(..5), pick(rng, host.records()?, "record")?);
    let (ledger, name) = (host.path(AGENT_DIR)?.join("ledger"), name_of(&record));
    // Damage does not bring back a record that has just been released.
    let open = || File::options().write(true).open(&record);
    let what = match how {
        0 => open()?.set_len(0).map(|()| format!("emptied {name}")),
        1 => open()?.set_len(rng.u64(1..80)).map(|()| format!("cut {name} short")),
        2 => io::copy(&mut io::repeat(0xa5).take(64), &mut open()?)
            .map(|_| format!("garbled {name}")),
        3 => fs::remove_file(&record).map(|()| format!("deleted {name}")),
        _ => fs::remove_dir_all(ledger).map(|()| "deleted all of it".into()),
    };
    Ok(Hit::of(what?))
}

pub fn delete_cdi_files(host: &Host, rng: &mut Rng) -> Result<Hit> {
    let (is_all, files) = (rng.bool(), host.cdi_files()?);
    let chosen = pick(rng, files.clone(), "file")?;
    fs::remove_file(&chosen)?;
    if is_all {
        files.iter().for_each(|file| drop(fs::remove_file(file)));
    }
    Ok(Hit::of(if is_all { "all".into() } else { name_of(&chosen) }))
}
