//! Readers for the small text files of sysfs and procfs. Each such file states one fact.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

const MAX_FACT_BYTES: u64 = 64 << 10;

/// Reads a small kernel file, and trims its padding. Returns `None` if it is absent or blank.
pub fn read_fact(path: &Path) -> io::Result<Option<String>> {
    // Without this capacity, the first reads would take 32 bytes each.
    let mut bytes = Vec::with_capacity(1024);
    match File::open(path) {
        Ok(file) => file.take(MAX_FACT_BYTES).read_to_end(&mut bytes)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
    };
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_matches(|c: char| c == '\0' || c.is_whitespace());
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

/// Like [`read_fact`], but a failure also gives `None`. Use it for a fact that has another source,
/// or that is not worth a report.
pub fn fact(path: &Path) -> Option<String> {
    read_fact(path).ok().flatten()
}

/// The value of `key` in lines of the form `key<separator>value`.
pub fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(separator)?.trim()))
}

/// The last part of a symlink's target.
pub fn link_name(path: &Path) -> Option<String> {
    Some(path.read_link().ok()?.file_name()?.to_str()?.to_owned())
}

/// The `N` of each entry of a directory that is named `<prefix>N`, in order.
pub fn numbered(dir: &Path, prefix: &str) -> Vec<u32> {
    let number = |name: &String| name.strip_prefix(prefix)?.parse().ok();
    let mut numbers: Vec<_> = entry_names(dir).iter().filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// The names in a directory, sorted. The list is empty if the directory cannot be read.
pub fn entry_names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
