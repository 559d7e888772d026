//! Edits the text of one file, a document at a time.

use anyhow::{Result, ensure};

use super::diagnostic::{Diagnostic, Notes};
use super::patch::rewrite;
use super::render::Style;
use super::stream;
use super::tree::Document;
use super::value::Value;
use crate::files::MAX_DOCUMENTS;
use crate::terminal::{safe, tell};

pub struct Source {
    /// It ends in a line break, so that every edit can work on whole lines.
    text: String,
    /// The line break that was added for that, if any.
    added: &'static str,
}

#[derive(Default)]
pub struct Edited {
    pub text: String,
    /// The warnings and errors, in the order of their lines.
    messages: Vec<Message>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Message {
    /// The line in the original file, from 1.
    line: usize,
    text: String,
    is_error: bool,
}

impl Edited {
    pub fn has_errors(&self) -> bool {
        self.messages.iter().any(|message| message.is_error)
    }

    /// Prints the messages about the file `name`. An error has `error_label` before its text.
    pub fn report(&self, name: &str, error_label: &str) {
        for Message { line, text, is_error } in &self.messages {
            let label = if *is_error { error_label } else { "warning" };
            tell(&safe(&format!("{name}:{line}: {label}: {text}")));
        }
    }
}

impl Source {
    /// Refuses a text with too many documents.
    pub fn new(text: &str) -> Result<Self> {
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let added = if text.ends_with('\n') { "" } else { newline };
        let text = format!("{text}{added}");
        let documents = stream::split(&text).into_iter().filter(|piece| !stream::is_blank(piece));
        ensure!(
            documents.count() <= MAX_DOCUMENTS,
            "it has more than {MAX_DOCUMENTS} documents; split it into several files"
        );
        Ok(Self { text, added })
    }

    /// The value of each document that can be read. [`Self::edit`] reports the others.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        let documents = stream::split(&self.text).into_iter().filter_map(|piece| parse(piece).ok());
        documents.flatten().map(|document| document.root.value)
    }

    /// Replaces each document with the text that `edit` returns for it. A document for which that
    /// is an error stays as it is, and its warnings are dropped.
    pub fn edit(
        &self,
        mut edit: impl FnMut(&Document, &mut Notes) -> Result<String, Diagnostic>,
    ) -> Edited {
        let (mut file, mut first_line) = (Edited::default(), 1);
        for piece in stream::split(&self.text) {
            let mut notes = Notes::default();
            let edited = parse(piece).and_then(|document| match document {
                Some(document) => edit(&document, &mut notes),
                None => Ok(piece.into()),
            });
            file.text += &edited.unwrap_or_else(|error| {
                notes.warnings.clear();
                notes.errors.push(error);
                piece.into()
            });

            let breaks: Vec<_> = piece.match_indices('\n').map(|(offset, _)| offset).collect();
            for (is_error, diagnostics) in [(true, notes.errors), (false, notes.warnings)] {
                for Diagnostic { offset, text } in diagnostics {
                    let line = first_line + breaks.partition_point(|end| Some(*end) < offset);
                    file.messages.push(Message { line, text, is_error });
                }
            }
            first_line += breaks.len();
        }
        file.text.truncate(file.text.strip_suffix(self.added).unwrap_or(&file.text).len());
        file.messages.sort();
        // Each alias of an anchor gives the same message again.
        file.messages.dedup();
        file
    }
}

impl Document<'_> {
    /// The document's text, changed to mean `wanted`, with the objects of `before` ahead of it.
    pub fn edited(&self, wanted: &Value, before: &[Value]) -> Result<String, Diagnostic> {
        if wanted == self.value() {
            return Ok(self.text.into());
        }
        let style = Style::of(self);
        Ok(stream::prepend(before, &rewrite(self, &style, wanted)?, &style))
    }
}

/// Parses one document, or returns `None` if it has only comments.
fn parse(piece: &str) -> Result<Option<Document<'_>>, Diagnostic> {
    // YAML ends a line at a lone CR, but kubectl's search for `---` does not, so the two would
    // disagree about where documents start.
    if let Some((offset, _)) = piece
        .match_indices('\r')
        .find(|(offset, _)| piece.get(offset + 1..offset + 2) != Some("\n"))
    {
        return Err(Diagnostic::at(Some(offset), "a line ends in CR alone; expected LF or CRLF"));
    }
    if stream::is_blank(piece) {
        return Ok(None);
    }
    Document::parse(piece).map_err(|error| {
        // The parser may fail long after the template syntax that misled it, so that is looked for
        // on the error's line first, and then anywhere before it.
        let read = error.offset.and_then(|offset| Some(offset + piece.get(offset..)?.find('\n')?));
        let read = piece.get(..read.unwrap_or(piece.len())).unwrap_or_default();
        let line = read.rfind('\n').unwrap_or(0);
        let mark = |from: usize| {
            let marks = ["{{", "{%"].into_iter();
            marks.filter_map(|mark| Some(from + read.get(from..)?.find(mark)?)).min()
        };
        match mark(line).or(mark(0)) {
            Some(offset) => {
                Diagnostic::at(Some(offset), "it has template syntax; give the rendered manifest")
            }
            // Text that was copied from a web page can have these, and YAML takes them for letters.
            None => match read.find('\u{a0}') {
                Some(offset) => {
                    let text = format!("{}; this line has a no-break space", error.text);
                    Diagnostic::at(Some(offset), text)
                }
                None => error,
            },
        }
    })
}
