//! Splits a file into its documents, so that one that cannot be read does not stop the others.

use serde::de::IgnoredAny;

use super::render::Style;
use super::value::Value;

/// The documents, which together are the whole of `text`. Like kubectl, this splits at `---` lines,
/// or between JSON values.
pub fn split(text: &str) -> Vec<&str> {
    let mut starts = json_starts(text).unwrap_or_else(|| yaml_starts(text));
    starts.insert(0, 0);
    starts.push(text.len());
    let ranges = starts.iter().zip(starts.iter().skip(1));
    ranges
        .filter_map(|(start, end)| text.get(*start..*end))
        .filter(|piece| !piece.is_empty())
        .collect()
}

pub fn is_json(text: &str) -> bool {
    json_starts(text).is_some()
}

/// The offset after each JSON value and its white space, or `None` if the text is not JSON.
fn json_starts(text: &str) -> Option<Vec<usize>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut starts = Vec::new();
    while let Some(value) = values.next() {
        value.ok()?;
        starts.push(text.len() - text.get(values.byte_offset()..)?.trim_start().len());
    }
    text.trim_start().starts_with(['{', '[']).then_some(starts)
}

fn yaml_starts(text: &str) -> Vec<usize> {
    let (mut starts, mut offset) = (Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        if is_marker(line, "---") {
            starts.push(offset);
        }
        offset += line.len();
        if is_marker(line, "...") {
            starts.push(offset);
        }
    }
    starts
}

fn is_marker(line: &str, marker: &str) -> bool {
    line.strip_prefix(marker)
        .is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

/// Whether a document has nothing but comments, markers and directives.
pub fn is_blank(document: &str) -> bool {
    document.lines().all(|line| {
        let rest = line.trim_start_matches("---").trim_start_matches("...").trim_start();
        rest.is_empty() || rest.starts_with('#') || line.starts_with('%')
    })
}

/// Joins the texts of several files into one stream.
pub fn join(files: &[String]) -> String {
    let all_json = files.iter().all(|file| is_json(file));
    let mut joined = String::new();
    for file in files {
        let newline = if joined.contains("\r\n") { "\r\n" } else { "\n" };
        if !joined.is_empty() && !joined.ends_with('\n') {
            joined += newline;
        }
        if !joined.is_empty() && !all_json && !is_marker(file, "---") {
            joined = joined + "---" + newline;
        }
        joined += file;
    }
    joined
}

/// Puts `objects` before `document`, so that they exist by the time that it is applied.
pub fn prepend(objects: &[Value], document: &str, style: &Style) -> String {
    if objects.is_empty() {
        return document.into();
    }
    if style.json {
        return json_list(objects, document, style);
    }
    let marker = format!("---{}", style.newline);
    let objects: Vec<_> = objects.iter().map(|object| style.block(object, "")).collect();
    let objects = objects.join(&marker);
    if is_marker(document, "---") {
        return format!("{marker}{objects}{document}");
    }
    // Comments that a blank line sets apart are about the file, and stay on top.
    let (mut header, mut offset) = (0, 0);
    for line in document.split_inclusive('\n').take_while(|line| is_blank(line)) {
        offset += line.len();
        if line.trim().is_empty() {
            header = offset;
        }
    }
    let (header, rest) = document.split_at(header);
    format!("{header}{objects}{marker}{rest}")
}

/// A JSON document has room for only one value, so the objects and the document become a `List`.
fn json_list(objects: &[Value], document: &str, style: &Style) -> String {
    const PLACE: &str = "the object";
    let items = Value::list(objects.iter().cloned().chain([PLACE.into()]));
    let list = Value::map([("apiVersion", "v1".into()), ("kind", "List".into()), ("items", items)]);
    let object = document.trim();
    let list = style.flow(&list, object.contains('\n').then_some(""));
    let (before, after) = list.rsplit_once(&format!("\"{PLACE}\"")).unwrap_or_default();
    let indented = object.replace('\n', &format!("\n{0}{0}", style.step));
    document.replacen(object, &format!("{before}{indented}{after}"), 1)
}
