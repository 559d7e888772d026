//! Text from the bytes of a file that a person saved, with whatever editor or shell.

/// The bytes are not text in an encoding that we read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: expected UTF-8, or UTF-16 with a byte order mark")]
pub struct NotText {
    /// The line of the first bad byte, from 1.
    pub line: usize,
}

/// Decodes UTF-8, or the encoding that a byte order mark names, and drops the mark. Notepad adds
/// one, and Windows PowerShell's `>` writes UTF-16; kubectl reads both.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without a mark is valid UTF-8 that is full of NULs.
    let is_bad = |letter| letter == '\0' || (is_malformed && letter == char::REPLACEMENT_CHARACTER);
    match text.split_once(is_bad) {
        Some((before, _)) => Err(NotText { line: before.matches('\n').count() + 1 }),
        None => Ok(text.into_owned()),
    }
}

/// What to append to a parser's error if the text has a no-break space, and otherwise nothing.
///
/// Text that was copied from a web page can have them. They look like spaces, but YAML takes them
/// for letters, so the parser's error alone would make no sense to its reader.
pub fn no_break_space_hint(text: &str) -> String {
    let index = text.lines().position(|line| line.contains('\u{a0}'));
    index.map(|index| format!("; line {} has a no-break space", index + 1)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn a_marked_file_reads_like_a_clean_one() {
        let clean = "name: größe 😀 \u{fffd}\r\n";
        let marked = format!("\u{feff}{clean}");
        let [little, big] = [u16::to_le_bytes, u16::to_be_bytes].map(|unit| utf16(&marked, unit));
        for bytes in [clean.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).as_deref(), Ok(clean));
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        let unmarked = utf16("a: b", u16::to_le_bytes);
        for (bytes, line) in [(&b"a\nb\ngr\xf6\xdfe"[..], 3), (&unmarked, 1), (b"\xff\xfea\0b", 1)]
        {
            assert_eq!(decode(bytes), Err(NotText { line }));
        }
    }
}
