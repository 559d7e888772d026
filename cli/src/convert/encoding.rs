//! Text from a file's bytes, and the same bytes again from that text.

use anyhow::{Context, Result, ensure};

/// UTF-16 is what Windows PowerShell's `>` writes, and kubectl reads it.
#[derive(Clone, Copy)]
pub enum Encoding {
    Utf8,
    Utf8Marked,
    Utf16Little,
    Utf16Big,
}

const UNREADABLE: &str = "expected UTF-8, or UTF-16 with a byte order mark";

impl Encoding {
    pub fn decode(bytes: &[u8]) -> Result<(Self, String)> {
        let utf8 = |bytes: &[u8]| match str::from_utf8(bytes) {
            Ok(text) => Ok(text.to_owned()),
            Err(error) => {
                let lines = bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n');
                Err(error).context(format!("line {}: {UNREADABLE}", lines.count() + 1))
            }
        };
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            let (pairs, rest) = bytes.as_chunks();
            ensure!(rest.is_empty(), UNREADABLE);
            char::decode_utf16(pairs.iter().copied().map(unit))
                .collect::<Result<String, _>>()
                .context(UNREADABLE)
        };
        let (encoding, text) = match bytes {
            [0xef, 0xbb, 0xbf, rest @ ..] => (Self::Utf8Marked, utf8(rest)?),
            [0xff, 0xfe, rest @ ..] => (Self::Utf16Little, utf16(rest, u16::from_le_bytes)?),
            [0xfe, 0xff, rest @ ..] => (Self::Utf16Big, utf16(rest, u16::from_be_bytes)?),
            _ => (Self::Utf8, utf8(bytes)?),
        };
        ensure!(!text.contains('\0'), UNREADABLE);
        Ok((encoding, text))
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        let marked = format!("\u{feff}{text}");
        match self {
            Self::Utf8 => text.into(),
            Self::Utf8Marked => marked.into(),
            Self::Utf16Little => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Big => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}
