//! Converts the text of one file, a document at a time.

use std::fmt;

use polydra_kubernetes::ApiVersion;

use super::diagnostic::Diagnostic;
use super::object::Converter;
use super::stream;
use super::template::Templates;
use super::yaml::{self, Document, Style};

#[derive(Default)]
pub struct Converted {
    pub text: String,
    /// The warnings and errors, in the order of their lines.
    pub messages: Vec<Message>,
}

pub struct Message {
    /// The line in the original file, from 1.
    pub line: usize,
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Warning,
    /// An object was left as it is.
    Error,
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Warning => "warning",
            Self::Error => "error: not converted",
        })
    }
}

pub fn convert(text: &str, version: ApiVersion) -> Converted {
    // The last line gets a line break for now, so that every edit can work on whole lines.
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let added = if text.ends_with('\n') { "" } else { newline };
    let text = format!("{text}{added}");
    let pieces = stream::split(&text);
    let documents: Vec<_> = pieces.iter().map(|piece| parse(piece)).collect();

    let mut templates = Templates::new(version);
    for document in documents.iter().flatten().flatten() {
        templates.learn(document.value());
    }
    let (mut file, mut first_line) = (Converted::default(), 1);
    for (piece, document) in pieces.into_iter().zip(documents) {
        let mark = templates.mark();
        let mut converter = Converter::new(&mut templates);
        let converted = document.and_then(|document| match document {
            Some(document) => convert_document(&document, &mut converter),
            None => Ok(None),
        });
        let Converter { mut warnings, mut errors, .. } = converter;
        let converted = converted.unwrap_or_else(|error| {
            templates.forget_since(mark);
            warnings.clear();
            errors.push(error);
            None
        });
        file.text += converted.as_deref().unwrap_or(piece);

        let breaks: Vec<_> = piece.match_indices('\n').map(|(offset, _)| offset).collect();
        for (level, diagnostics) in [(Level::Error, errors), (Level::Warning, warnings)] {
            for Diagnostic { offset, text } in diagnostics {
                let line = first_line + breaks.partition_point(|end| Some(*end) < offset);
                file.messages.push(Message { line, level, text });
            }
        }
        first_line += breaks.len();
    }
    file.text.truncate(file.text.strip_suffix(added).unwrap_or(&file.text).len());
    file.messages.sort_by(|left, right| (left.line, &left.text).cmp(&(right.line, &right.text)));
    // Each alias of an anchor gives the same message again.
    file.messages.dedup_by(|left, right| (left.line, &left.text) == (right.line, &right.text));
    file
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
            Some(offset) => Diagnostic::at(
                Some(offset),
                "it has template syntax; convert the rendered manifest",
            ),
            None => error,
        }
    })
}

/// The document's new text, with its templates before it, or `None` if it needs no change.
fn convert_document(
    document: &Document,
    converter: &mut Converter,
) -> Result<Option<String>, Diagnostic> {
    let mut value = document.value().clone();
    let templates = converter.convert(&mut value, "");
    if value == *document.value() {
        return Ok(None);
    }
    let style = Style::of(document);
    let text = yaml::rewrite(document, &style, &value)?;
    Ok(Some(stream::prepend(&templates, &text, &style)))
}
