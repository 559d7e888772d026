//! glibc's `/etc/ld.so.cache`. It is read from an untrusted image, so every offset is checked.
//!
//! ```text
//! [legacy table] header entries strings [extensions]
//! ```
//! Only the current format is written; every glibc since 2.2 reads it.

use std::cmp::Ordering;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Where the loader reads its cache.
pub const PATH: &str = "/etc/ld.so.cache";
/// The size of the largest cache that is worth reading, in MiB.
pub const MOST_MIB: usize = 16;

const LEGACY_MAGIC: &[u8] = b"ld.so-1.7.0";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;
const EXTENSION_MAGIC: u32 = 0xeaa4_2174;
const HWCAPS_SECTION: u32 = 1;
/// Marks an entry whose low bits index the `glibc-hwcaps` section.
const HWCAPS_ENTRY: u64 = 1 << 62;
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") { 2 } else { 3 };

/// Entries may share their strings, so the file's size does not bound what they add up to.
const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_STRING_BYTES: usize = 4096;

/// An ELF library for glibc on this architecture.
const NATIVE_FLAGS: u32 = if cfg!(target_arch = "aarch64") { 0x0a03 } else { 0x0303 };

/// The libraries that a cache lists.
#[derive(Debug, Default, PartialEq)]
pub struct Cache {
    entries: Vec<Entry>,
    hwcaps: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
struct Entry {
    flags: u32,
    name: Vec<u8>,
    path: Vec<u8>,
    os_version: u32,
    hwcap: u64,
}

impl Cache {
    /// Reads a cache. Returns `None` for a file that the loader could not use either.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let legacy_bytes = if file.starts_with(LEGACY_MAGIC) {
            (16 + offset_at(file, 12)? * 12).next_multiple_of(8)
        } else {
            0
        };
        let table = file.get(legacy_bytes..).filter(|table| table.starts_with(MAGIC))?;
        let mut budget = MAX_TEXT_BYTES;
        let mut string = |offset: usize| {
            let rest = table.get(offset..)?;
            let text = CStr::from_bytes_until_nul(rest.get(..MAX_STRING_BYTES).unwrap_or(rest))
                .ok()?
                .to_bytes();
            budget = budget.checked_sub(text.len() + 1)?;
            Some(text.to_vec())
        };
        let entry = |index| {
            let at = HEADER_BYTES + index * ENTRY_BYTES;
            Some(Entry {
                flags: u32_at(table, at)?,
                name: string(offset_at(table, at + 4)?)?,
                path: string(offset_at(table, at + 8)?)?,
                os_version: u32_at(table, at + 12)?,
                hwcap: u64::from_ne_bytes(*table.get(at + 16..)?.first_chunk()?),
            })
        };
        let mut entries: Vec<_> = (0..offset_at(table, 20)?).map(entry).collect::<Option<_>>()?;
        let offsets =
            hwcaps_section(file, offset_at(table, 32)?).unwrap_or_default().chunks_exact(4);
        let hwcaps: Vec<_> = offsets
            .map(|offset| string(offset_at(offset, 0)?))
            .collect::<Option<_>>()
            .unwrap_or_default();
        entries.retain(|entry| entry.hwcap & HWCAPS_ENTRY == 0 || !hwcaps.is_empty());
        Some(Self { entries, hwcaps })
    }

    /// The number of entries, for all architectures.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// The paths of the libraries for this architecture.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let native = self.entries.iter().filter(|entry| entry.flags == NATIVE_FLAGS);
        native.map(|entry| Path::new(OsStr::from_bytes(&entry.path)))
    }

    /// Makes `name` load from `dir` and nowhere else.
    pub fn set(&mut self, name: &str, dir: &Path) {
        self.entries.retain(|entry| entry.name != name.as_bytes() || entry.flags != NATIVE_FLAGS);
        let path = dir.join(name).into_os_string().into_encoded_bytes();
        self.entries.push(Entry {
            flags: NATIVE_FLAGS,
            name: name.into(),
            path,
            os_version: 0,
            hwcap: 0,
        });
    }

    /// The cache as a file. Returns `None` if it is too large for the format.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        // The loader does a binary search, in descending order. Equal names keep their preference.
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by(|a, b| compare(&b.name, &a.name).then(b.flags.cmp(&a.flags)));

        let word = |value: usize| u32::try_from(value).map(u32::to_ne_bytes).ok();
        let strings_start = HEADER_BYTES + entries.len() * ENTRY_BYTES;
        let mut strings = Vec::new();
        let mut intern = |text: &[u8]| {
            let offset = word(strings_start + strings.len());
            strings.extend(text.iter().chain([&0]));
            offset
        };
        let mut table = Vec::new();
        for entry in &entries {
            let words = [
                entry.flags.to_ne_bytes(),
                intern(&entry.name)?,
                intern(&entry.path)?,
                entry.os_version.to_ne_bytes(),
            ];
            table.extend(words.as_flattened().iter().chain(&entry.hwcap.to_ne_bytes()));
        }
        let hwcaps = self.hwcaps.iter().map(|name| intern(name)).collect::<Option<Vec<_>>>()?;
        let extension =
            if hwcaps.is_empty() { 0 } else { (strings_start + strings.len()).next_multiple_of(4) };

        let counts =
            [word(entries.len())?, word(strings.len())?, [BYTE_ORDER, 0, 0, 0], word(extension)?];
        let mut file = [MAGIC, counts.as_flattened(), &[0; 12], &table, &strings].concat();
        if !hwcaps.is_empty() {
            file.resize(extension, 0);
            // One section: its tag, flags, offset and size.
            file.extend(
                [EXTENSION_MAGIC, 1, HWCAPS_SECTION, 0].map(u32::to_ne_bytes).as_flattened(),
            );
            file.extend([word(extension + 24)?, word(hwcaps.len() * 4)?].as_flattened());
            file.extend(hwcaps.as_flattened());
        }
        Some(file)
    }
}

fn hwcaps_section(file: &[u8], extension: usize) -> Option<&[u8]> {
    u32_at(file, extension).filter(|magic| *magic == EXTENSION_MAGIC)?;
    let mut sections =
        file.get(extension + 8..)?.chunks_exact(16).take(offset_at(file, extension + 4)?);
    let section = sections.find(|section| u32_at(section, 0) == Some(HWCAPS_SECTION))?;
    file.get(offset_at(section, 8)?..)?.get(..offset_at(section, 12)?)
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn offset_at(bytes: &[u8], at: usize) -> Option<usize> {
    u32_at(bytes, at)?.try_into().ok()
}

/// The loader's order of names, in which runs of digits compare as numbers and rank above any other
/// character. Characters are C's `char`, which is signed on x86. There, a byte beyond ASCII ranks
/// even below the end of a name.
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    fn tokens(name: &[u8]) -> impl Iterator<Item = (bool, i64)> {
        let token = |run: &[u8]| match run {
            [other] if !other.is_ascii_digit() => (false, i64::from(*other as c_char)),
            digits => (
                true,
                digits.iter().fold(0i64, |n, digit| {
                    n.saturating_mul(10).saturating_add(i64::from(digit - b'0'))
                }),
            ),
        };
        name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit())
            .map(token)
            .chain([(false, 0)])
    }
    tokens(a).cmp(tokens(b))
}

#[cfg(test)]
mod tests;
