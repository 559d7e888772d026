//! The ledger's directory: where each file is, and how one file is read and written.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use polydra_model::host::entry_names;
use polydra_model::versioned::{self, FormatError};
use polydra_model::{bounded, checksum, durable};
use rustix::io::Errno;
use tempfile::{NamedTempFile, TempPath};

use crate::error::{LedgerError, Result, failed};
use crate::holder::is_uid;
use crate::record::{Record, VERSION};

/// How the names of temporary files start.
pub const STAGED_PREFIX: &str = ".tmp";
/// A larger record is damaged. The largest claim that Kubernetes allows makes one of under 1 MiB.
const MAX_RECORD_MIB: usize = 16;

/// What is wrong with a file that has to be rebuilt.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error(transparent)]
    Unreadable(io::Error),
    #[error(transparent)]
    Checksum(#[from] checksum::Mismatch),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("it is the record of {0}")]
    OtherHolder(String),
    #[error("it lacks device {0}, which its spec has")]
    LacksDevice(String),
}

/// Why one of the ledger's files was not read.
#[derive(Debug)]
pub enum ReadError {
    /// The file can be replaced by a rebuilt one.
    Damaged(Damage),
    /// The file may be sound, so the ledger cannot be used without it.
    Fatal(LedgerError),
}

impl<T: Into<Damage>> From<T> for ReadError {
    fn from(damage: T) -> Self {
        Self::Damaged(damage.into())
    }
}

pub struct Directory {
    pub plugin_dir: PathBuf,
    pub path: PathBuf,
}

impl Directory {
    pub fn new(plugin_dir: PathBuf) -> Self {
        Self { path: records_dir(&plugin_dir), plugin_dir }
    }

    pub fn lock_path(&self) -> PathBuf {
        self.plugin_dir.join("serialize.lock")
    }

    /// The file that holds the format's version, so that even an empty ledger has one.
    pub fn marker(&self) -> PathBuf {
        self.path.join("format")
    }

    pub fn record(&self, uid: &str) -> PathBuf {
        self.path.join(format!("{uid}.json"))
    }

    pub fn tombstones(&self) -> PathBuf {
        self.path.join("released")
    }

    pub fn tombstone(&self, uid: &str) -> PathBuf {
        self.tombstones().join(uid)
    }

    fn damaged(&self) -> PathBuf {
        self.path.join("damaged")
    }

    pub fn uids(&self) -> Result<Vec<String>> {
        list_uids(&self.path)
    }

    pub fn damaged_files(&self) -> BTreeMap<String, PathBuf> {
        let dir = self.damaged();
        let file = |name: String| Some((name.split_once('.')?.0.to_owned(), dir.join(&name)));
        entry_names(&dir).into_iter().filter_map(file).collect()
    }

    /// Keeps a damaged record for inspection. It is linked and not moved, so that the damaged file
    /// marks the holder until its successor is in place.
    pub fn set_aside(&self, uid: &str) -> Result<()> {
        let (path, dir) = (self.record(uid), self.damaged());
        let link = || {
            fs::create_dir_all(&dir)?;
            let copy = dir.join(format!("{uid}.{}", path.symlink_metadata()?.ino()));
            if copy.exists() { Ok(()) } else { fs::hard_link(&path, copy) }
        };
        link().map_err(failed("set aside", &path))
    }

    /// Writes the record to a temporary file, and syncs that.
    pub fn stage(&self, record: &Record) -> Result<TempPath> {
        let json = serde_json::to_vec(record).map_err(io::Error::from);
        self.stage_bytes(&checksum::add(&json.map_err(failed("write in", &self.path))?))
    }

    fn stage_bytes(&self, content: &[u8]) -> Result<TempPath> {
        let write = || {
            let create = || NamedTempFile::new_in(&self.path);
            let mut file =
                create().or_else(|_| fs::create_dir_all(&self.path).and_then(|()| create()))?;
            file.write_all(content)?;
            file.as_file().sync_all()?;
            Ok(file.into_temp_path())
        };
        write().map_err(failed("write in", &self.path))
    }

    /// Makes a staged file the holder's record. That is durable after [`sync`](Self::sync).
    pub fn install(&self, staged: TempPath, uid: &str) -> Result<()> {
        persist(staged, &self.record(uid))
    }

    /// Stages and installs the record. That is durable after [`sync`](Self::sync).
    pub fn write(&self, record: &Record) -> Result<()> {
        self.install(self.stage(record)?, &record.uid)
    }

    /// Durably removes a record without leaving a tombstone, and returns whether there was one.
    pub fn remove(&self, uid: &str) -> Result<bool> {
        let path = self.record(uid);
        durable::remove(&path).map_err(failed("remove", &path))
    }

    pub fn sync(&self) -> Result<()> {
        durable::sync_dir(&self.path).map_err(failed("sync", &self.path))
    }

    /// Durably sets up a ledger that has no sound marker.
    pub fn initialize(&self) -> Result<()> {
        let content = serde_json::json!({"version": VERSION}).to_string();
        persist(self.stage_bytes(content.as_bytes())?, &self.marker())?;
        // The directory is made in advance, so that a release can use it when the disk is full.
        drop(fs::create_dir(self.tombstones()));
        self.sync()?;
        durable::sync_dir(&self.plugin_dir).map_err(failed("sync", &self.plugin_dir))
    }
}

/// Reads the records in a ledger's directory, `PLUGIN_DIR/ledger`, for a program that only looks.
///
/// This takes no lock and changes nothing; each record appears by a rename, so none is seen half
/// written. A missing directory has no records. A damaged or newer record is an error.
pub fn read_records(dir: &Path) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for uid in list_uids(dir)? {
        let path = dir.join(format!("{uid}.json"));
        match read_file(&path).and_then(|bytes| parse_record(&bytes, &uid)) {
            Ok(record) => records.push(record),
            // The holder has been released since the directory was listed.
            Err(ReadError::Damaged(Damage::Unreadable(cause)))
                if cause.kind() == io::ErrorKind::NotFound => {}
            Err(ReadError::Damaged(damage)) => {
                return Err(failed("read", &path)(io::Error::other(damage)));
            }
            Err(ReadError::Fatal(error)) => return Err(error),
        }
    }
    Ok(records)
}

/// The UID of the record that a file of this name would hold.
pub fn uid_of(file_name: &str) -> Option<&str> {
    file_name.strip_suffix(".json").filter(|uid| is_uid(uid))
}

fn list_uids(dir: &Path) -> Result<Vec<String>> {
    let entries: Vec<_> = match fs::read_dir(dir).and_then(Iterator::collect) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(failed("list", dir))?,
    };
    let uid = |entry: &fs::DirEntry| Some(uid_of(entry.file_name().to_str()?)?.to_owned());
    Ok(entries.iter().filter_map(uid).collect())
}

/// Reads a record or the marker, and checks its checksum and version.
pub fn read_file(path: &Path) -> Result<Vec<u8>, ReadError> {
    let bytes = bounded::read(path, MAX_RECORD_MIB).map_err(|cause| {
        match Errno::from_io_error(&cause) {
            // Running out of memory or descriptors says nothing about the file.
            Some(Errno::NOMEM | Errno::NFILE | Errno::MFILE) => {
                ReadError::Fatal(failed("read", path)(cause))
            }
            _ => Damage::Unreadable(cause).into(),
        }
    })?;
    // The checksum comes first, since the version may be what was damaged.
    checksum::check(&bytes)?;
    match versioned::check(&bytes, VERSION) {
        Ok(()) => Ok(bytes),
        Err(FormatError::Damaged(cause)) => Err(cause.into()),
        Err(FormatError::Newer(version)) => {
            Err(ReadError::Fatal(LedgerError::Newer { path: path.to_owned(), version }))
        }
    }
}

pub fn parse_record(bytes: &[u8], uid: &str) -> Result<Record, ReadError> {
    let record: Record = serde_json::from_slice(bytes)?;
    if record.uid == uid { Ok(record) } else { Err(Damage::OtherHolder(record.uid).into()) }
}

fn persist(staged: TempPath, path: &Path) -> Result<()> {
    staged.persist(path).map_err(|error| failed("write", path)(error.error))
}

/// The directory of the records. Its modification time is that of the ledger's last change.
pub fn records_dir(plugin_dir: &Path) -> PathBuf {
    plugin_dir.join("ledger")
}
