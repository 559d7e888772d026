//! Reads a capture, which is a stranger's file. docs/capture.md describes the format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::tree::STATE;

const VERSION: u64 = 1;
const MOST_MIB: u64 = 64;
const MOST_FILES: usize = 200_000;
const MOST_ANSWERS: usize = 100_000;
const MOST_PATH_BYTES: usize = 1024;
const MOST_NAME_BYTES: usize = 255;

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    format: String,
    #[serde(default)]
    version: u64,
}

#[derive(Deserialize)]
pub struct Capture {
    pub architecture: String,
    pub flags: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub config: Option<String>,
    pub files: Files,
    pub answers: Vec<(String, Value)>,
}

/// By absolute path.
pub type Files = BTreeMap<String, Entry>;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Entry {
    Dir { errno: Option<u8> },
    File(FileEntry),
    Link { target: String },
    Node { major: u32, minor: u32 },
}

#[derive(Deserialize)]
pub struct FileEntry {
    text: Option<String>,
    base64: Option<String>,
    pub errno: Option<u8>,
    #[serde(default)]
    pub hangs: bool,
}

impl FileEntry {
    pub fn content(&self) -> Result<Vec<u8>> {
        let bytes = match &self.base64 {
            Some(encoded) => BASE64_STANDARD.decode(encoded).context("its base64 is damaged")?,
            None => self.text.clone().unwrap_or_default().into_bytes(),
        };
        // Discovery loads libraries from the host, and the loader takes nothing else.
        ensure!(!bytes.starts_with(b"\x7fELF"), "it is a program, which no capture holds");
        Ok(bytes)
    }
}

impl Capture {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_MIB << 20, "it is larger than {MOST_MIB} MiB");
        // This follows a byte order mark, which PowerShell's `>` and Notepad write.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not text; unpack it if it is compressed");
        let Header { format, version } = parse(&text)?;
        ensure!(format == "polydra-capture", "it is not the output of `polydra capture`");
        ensure!(
            version == VERSION,
            "it is of format version {version}, and this polydra-sim reads version {VERSION}; use \
             the polydra-sim of the release that wrote it"
        );
        let capture: Self = parse(&text)?;
        ensure!(capture.files.len() <= MOST_FILES, "it has more than {MOST_FILES} paths");
        ensure!(capture.answers.len() <= MOST_ANSWERS, "it has more than {MOST_ANSWERS} answers");
        Ok(capture)
    }
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    match serde_json::from_str(text) {
        Err(error) if error.is_eof() => bail!("it is cut short, at line {}", error.line()),
        parsed => parsed.context("it is damaged, or is not the output of `polydra capture`"),
    }
}

/// Whether writing to this path stays inside the tree: it is plain, and only directories lead to
/// it.
pub fn check_path(path: &str, files: &Files) -> Result<()> {
    ensure!(path.len() <= MOST_PATH_BYTES, "it is longer than {MOST_PATH_BYTES} bytes");
    let names = path.strip_prefix('/').context("it does not start with /")?;
    let is_plain = |name: &str| {
        !matches!(name, "" | "." | "..") && name.len() <= MOST_NAME_BYTES && !name.contains('\0')
    };
    ensure!(names.split('/').all(is_plain), "it is not a plain path");
    ensure!(names.split('/').next() != Some(STATE), "it is in the simulator's own directory");
    for parent in Path::new(path).ancestors().skip(1).filter_map(Path::to_str) {
        let is_dir = matches!(files.get(parent), None | Some(Entry::Dir { .. }));
        ensure!(is_dir, "{parent:?} is not a directory");
    }
    Ok(())
}
