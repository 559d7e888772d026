//! Converts the text of one file, a document at a time.

use super::note::Note;
use super::object::Converter;
use super::stream;
use super::template::{ApiVersion, Templates};
use super::yaml::{self, Document, Style};

#[derive(Default)]
pub struct Outcome {
    pub text: String,
    pub remarks: Vec<Remark>,
}

pub struct Remark {
    pub line: usize,
    /// Something was left as it is.
    pub is_error: bool,
    pub text: String,
}

pub fn convert(text: &str, version: ApiVersion) -> Outcome {
    // Every edit can then work on whole lines.
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let added = if text.ends_with('\n') { "" } else { newline };
    let text = format!("{text}{added}");
    let pieces = stream::split(&text);
    let documents: Vec<_> = pieces.iter().map(|piece| parse(piece)).collect();

    let mut templates = Templates::new(version);
    for document in documents.iter().flatten().flatten() {
        templates.learn(document.value());
    }
    let (mut outcome, mut first_line) = (Outcome::default(), 1);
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
        outcome.text += converted.as_deref().unwrap_or(piece);

        let breaks: Vec<_> = piece.match_indices('\n').map(|(at, _)| at).collect();
        let notes = errors.into_iter().map(|e| (true, e));
        for (is_error, Note { at, text }) in notes.chain(warnings.into_iter().map(|w| (false, w))) {
            let line = first_line + breaks.partition_point(|end| Some(*end) < at);
            outcome.remarks.push(Remark { line, is_error, text });
        }
        first_line += breaks.len();
    }
    outcome.text.truncate(outcome.text.strip_suffix(added).unwrap_or(&outcome.text).len());
    outcome.remarks.sort_by(|a, b| (a.line, &a.text).cmp(&(b.line, &b.text)));
    // An alias repeats what its anchor has to say.
    outcome.remarks.dedup_by(|a, b| (a.line, &a.text) == (b.line, &b.text));
    outcome
}

fn parse(piece: &str) -> Result<Option<Document<'_>>, Note> {
    // YAML ends a line there and kubectl's search for `---` does not.
    if let Some((at, _)) =
        piece.match_indices('\r').find(|(at, _)| piece.get(at + 1..at + 2) != Some("\n"))
    {
        return Err(Note::at(Some(at), "a line ends in CR alone; expected LF or CRLF"));
    }
    if stream::is_blank(piece) {
        return Ok(None);
    }
    Document::parse(piece).map_err(|error| {
        // The parser may stumble long after the template mark that misled it.
        let read = error.at.and_then(|at| Some(at + piece.get(at..)?.find('\n')?));
        let read = piece.get(..read.unwrap_or(piece.len())).unwrap_or_default();
        let line = read.rfind('\n').unwrap_or(0);
        let mark = |from: usize| {
            let marks = ["{{", "{%"].into_iter();
            marks.filter_map(|mark| Some(from + read.get(from..)?.find(mark)?)).min()
        };
        match mark(line).or(mark(0)) {
            Some(at) => Note::at(Some(at), "it has template syntax; convert the rendered manifest"),
            None => error,
        }
    })
}

/// `None` if it needs no change.
fn convert_document(
    document: &Document,
    converter: &mut Converter,
) -> Result<Option<String>, Note> {
    let mut value = document.value().clone();
    let templates = converter.convert(&mut value, "");
    if value == *document.value() {
        return Ok(None);
    }
    let style = Style::of(document);
    let text = yaml::rewrite(document, &style, &value)?;
    Ok(Some(stream::prepend(&templates, &text, &style)))
}
