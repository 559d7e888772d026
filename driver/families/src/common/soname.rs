//! The name that a shared library is loaded by.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::endian::AnyEndian;

/// The library's soname, or else its file name. It is `None` unless this is a 64-bit ELF file,
/// because hosts keep 32-bit twins under the same names.
pub fn soname(path: &Path, file_name: &str) -> Option<String> {
    let mut library = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    if library.ehdr.class != elf::file::Class::ELF64 {
        return None;
    }
    let mut stated = || {
        let offset = library
            .dynamic()
            .ok()??
            .iter()
            .find(|entry| entry.d_tag == elf::abi::DT_SONAME)?
            .d_val();
        let (_, strings) = library.dynamic_symbol_table().ok()??;
        Some(strings.get(offset.try_into().ok()?).ok()?.to_owned())
    };
    // A library can be linked with a path for its name, which no link beside it can have.
    let plain = stated().filter(|name| Path::new(name).file_name() == Some(name.as_ref()));
    Some(plain.unwrap_or_else(|| file_name.to_owned()))
}
