//! What the commands print for people: tables, colour, and text that is safe to show.
//!
//! Names and messages come from the cluster or the host, so anyone may have written them. Tables,
//! notes and painted text have their control characters spelled out, so the only escape sequences
//! in them are the colours of a [`Tone`].

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

/// The number of spaces between two columns.
const COLUMN_GAP: usize = 2;

static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| AutoStream::choice(&io::stdout()) != ColorChoice::Never);

/// Whether the character moves the cursor, starts an escape sequence or reorders a line.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// Returns the text as one line, with each character that a terminal would act on spelled out.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Returns the same JSON value, with escapes for the characters that JSON allows as they are but
/// that a terminal would act on.
pub fn safe_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character > '~' && is_unsafe(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a reader that has gone.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes a warning to standard error.
pub fn warn(text: &str) {
    tell(&format!("warning: {text}"));
}

/// Writes each line to standard error as a note, so that what a pipe gets stays a table.
pub fn note(lines: &[String]) {
    for line in lines {
        tell(&format!("note: {}", safe(line)));
    }
}

/// What a piece of text means to the reader, which decides its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Bad,
    Faint,
}

impl Tone {
    /// Returns the text made safe, and coloured if standard output takes colour.
    pub fn paint(self, text: &str) -> Cow<'_, str> {
        let style = self.style();
        if style.is_plain() || !*HAS_COLOUR {
            return safe(text);
        }
        format!("{style}{}{style:#}", safe(text)).into()
    }

    /// Returns a table cell in this tone. An empty text is shown as `-`.
    pub fn cell(self, text: impl Into<String>) -> Cell {
        let mut text = text.into();
        if text.is_empty() {
            text.push('-');
        }
        Cell { text, tone: self }
    }

    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
            Self::Faint => Style::new().dimmed(),
        }
    }
}

/// One line of text in a [`table`].
pub struct Cell {
    text: String,
    tone: Tone,
}

impl Cell {
    /// A cell that shows nothing, not even `-`, for a row that continues the one above it.
    pub const BLANK: Self = Self { text: String::new(), tone: Tone::Plain };
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.cell(text)
    }
}

/// Lays out columns as kubectl does, with every cell made safe. Cells beyond the last heading
/// are dropped, so a caller can leave out its wide columns by passing fewer headings.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
    let header = headings.iter().map(|&heading| Cell { text: heading.into(), tone: Tone::Plain });
    lay_out(&[header.collect()].into_iter().chain(rows).collect::<Vec<_>>(), headings.len())
}

fn lay_out(rows: &[Vec<Cell>], columns: usize) -> String {
    let mut widths = vec![0; columns];
    for row in rows {
        for (cell, widest) in row.iter().zip(&mut widths) {
            *widest = width(&cell.text).max(*widest);
        }
    }
    let mut text = String::new();
    for row in rows {
        // Padding is written only before a cell that shows something, so no line ends in spaces.
        let mut padding = 0;
        for (cell, widest) in row.iter().zip(&widths) {
            if !cell.text.is_empty() {
                text.extend(std::iter::repeat_n(' ', std::mem::take(&mut padding)));
                text += &cell.tone.paint(&cell.text);
            }
            padding += widest - width(&cell.text) + COLUMN_GAP;
        }
        text.push('\n');
    }
    text
}

/// The number of terminal columns that the text takes once it is made safe.
fn width(text: &str) -> usize {
    let is_printable_ascii = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable_ascii { text.len() } else { safe(text).width() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_act_on_is_spelled_out() {
        assert_eq!(safe("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        let json = safe_json(&serde_json::to_string("\x1b\x7f\u{9b}é").unwrap());
        assert_eq!(json, r#""\u001b\u007f\u009bé""#);
    }

    #[test]
    fn columns_line_up_whatever_is_in_them() {
        let rows = [["日本", ""], ["a\n", "b"]].map(|row| row.map(Cell::from).into());
        assert_eq!(table(&["N", "V"], rows), "N     V\n日本  -\na\\n   b\n");
    }

    #[test]
    fn blank_cells_keep_their_column_and_leave_no_trailing_space() {
        let rows = [["name", "a", "b"].map(Cell::from), [Cell::BLANK, "c".into(), Cell::BLANK]];
        let rows = rows.map(Vec::from);
        assert_eq!(table(&["", "X", "Y"], rows), "      X  Y\nname  a  b\n      c\n");
    }
}
