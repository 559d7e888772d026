//! Limits on the size of what comes from outside. `docs/limits.md` lists them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The longest message. It leaves room for a prefix in the 1 KiB that an Event's note may have.
pub const MESSAGE_BYTES: usize = 960;
/// The longest name or version. A node's status and its metrics repeat these for each device.
pub const FACT_BYTES: usize = 256;

/// Reads a whole file, and fails if it is larger than `mib` MiB.
pub fn read(path: &Path, mib: usize) -> io::Result<Vec<u8>> {
    read_from(File::open(path)?, mib)
}

/// Reads the rest of an open file, and fails if it is larger than `mib` MiB.
pub fn read_from(file: File, mib: usize) -> io::Result<Vec<u8>> {
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    check_size(size, mib)?;
    // A pipe or a device states no size, so the read needs a limit of its own.
    let mut bytes = Vec::with_capacity(size + 1);
    file.take((mib << 20) as u64 + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len(), mib).map(|()| bytes)
}

/// Fails with [`io::ErrorKind::FileTooLarge`] if `bytes` is more than `mib` MiB.
pub fn check_size(bytes: usize, mib: usize) -> io::Result<()> {
    if bytes > mib << 20 {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is larger than {mib} MiB"),
        ));
    }
    Ok(())
}

/// Cuts a text to at most `bytes`. It removes the middle, because a message usually ends in what
/// was expected.
pub fn shorten(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        let kept = bytes.saturating_sub("…".len()) / 2;
        let middle = text.floor_char_boundary(kept)..text.ceil_char_boundary(text.len() - kept);
        text.replace_range(middle, "…");
    }
}

/// The text, [shortened](shorten) to [`MESSAGE_BYTES`].
pub fn message(text: impl ToString) -> String {
    let mut text = text.to_string();
    shorten(&mut text, MESSAGE_BYTES);
    text
}
