//! Reads one note of a library in an untrusted image.
//!
//! The parser allocates whatever size a header states, so each size is checked before it is used.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use elf::ElfStream;
use elf::abi::{EI_NIDENT, PN_XNUM};
use elf::endian::{AnyEndian, EndianParse};
use elf::file::{FileHeader, parse_ident};
use serde_json::Value;

/// The largest section that is read.
/// Real notes, and real tables of section names, have a few hundred bytes.
const MAX_SECTION_BYTES: u64 = 64 << 10;
const HEADER_BYTES: usize = 64;
const NOTE_HEADER_BYTES: usize = 12;

/// Returns the JSON in the first note of `section`, or `None` if the library has no such section.
pub fn json(file: File, section: &str) -> Result<Option<Value>> {
    let mut start = [0; HEADER_BYTES];
    file.read_exact_at(&mut start, 0)?;
    let (ident, tail) = start.split_at(EI_NIDENT);
    let header = FileHeader::parse_tail(parse_ident::<AnyEndian>(ident)?, tail)?;
    // With these values, the real count is stored in another header, and has no bound.
    ensure!(header.e_shnum != 0 && header.e_phnum != PN_XNUM, "it has too many headers");

    let mut library = ElfStream::<AnyEndian, _>::open_stream(file)?;
    let names = library.section_headers().get(usize::from(header.e_shstrndx));
    ensure!(names.is_some_and(|names| names.sh_size <= MAX_SECTION_BYTES), "bad section names");
    let Some(section) = library.section_header_by_name(section)?.copied() else { return Ok(None) };
    ensure!(section.sh_size <= MAX_SECTION_BYTES, "its note is too large");
    let (note, _) = library.section_data(&section)?;
    // The text is taken to its end, since some real notes state a size that is too large.
    let name_bytes = header.endianness.parse_u32_at(&mut 0, note)? as usize;
    let text = note.get(NOTE_HEADER_BYTES + name_bytes.next_multiple_of(4)..).context("no text")?;
    let text = text.split(|byte| *byte == 0).next().unwrap_or_default();
    Ok(Some(serde_json::from_slice(text)?))
}
