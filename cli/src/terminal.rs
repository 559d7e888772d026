//! Tables, colour, and text that is safe to show.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;

static HAS_COLOUR: LazyLock<bool> = LazyLock::new(|| {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    !is_set("NO_COLOR") && (is_set("CLICOLOR_FORCE") || io::stdout().is_terminal() && !is_dumb)
});

/// Characters that move the cursor, start an escape sequence or reorder a line.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text from the cluster as one line, with what a terminal would act on spelled out.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let shown = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

/// The same JSON value, with what JSON need not escape and a terminal would act on escaped too.
pub fn safe_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && is_unsafe(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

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
    /// The text made safe, and coloured if the output is a terminal and `NO_COLOR` is not set.
    pub fn paint(self, text: &str) -> Cow<'_, str> {
        let code = match self {
            Self::Good if *HAS_COLOUR => 32,
            Self::Warning if *HAS_COLOUR => 33,
            Self::Bad if *HAS_COLOUR => 31,
            Self::Faint if *HAS_COLOUR => 2,
            _ => return safe(text),
        };
        format!("\x1b[{code}m{}\x1b[0m", safe(text)).into()
    }

    pub fn cell(self, text: impl Into<String>) -> Cell {
        Cell { text: text.into(), tone: self }
    }
}

pub struct Cell {
    text: String,
    tone: Tone,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.cell(text)
    }
}

/// Columns as kubectl prints them, with every cell made safe and `-` in an empty one.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
    let head = headings.iter().map(|heading| Cell::from(*heading)).collect();
    let mut rows: Vec<Vec<Cell>> = [head].into_iter().chain(rows).collect();
    let mut widths = vec![0; headings.len()];
    for row in &mut rows {
        row.truncate(headings.len());
        for (cell, widest) in row.iter_mut().zip(&mut widths) {
            if cell.text.is_empty() {
                cell.text.push('-');
            }
            *widest = width(&cell.text).max(*widest);
        }
    }
    let mut text = String::new();
    for row in &rows {
        let mut pad = 0;
        for (cell, widest) in row.iter().zip(&widths) {
            text.extend(std::iter::repeat_n(' ', pad));
            text += &cell.tone.paint(&cell.text);
            pad = widest - width(&cell.text) + GAP;
        }
        text.push('\n');
    }
    text
}

fn width(text: &str) -> usize {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_plain { text.len() } else { safe(text).width() }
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
}
