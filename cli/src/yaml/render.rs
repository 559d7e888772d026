//! Writes new values in the style in which a document writes its own.

use super::tree::{Document, Node, Syntax};
use super::value::{Data, Value, is_bare};

/// What is added to a collection: an item, or an entry with its key.
pub(super) type Member<'a> = (Option<&'a str>, &'a Value);

pub struct Style {
    pub newline: &'static str,
    pub json: bool,
    /// One level of indentation. Empty for JSON on one line.
    pub step: String,
    /// How far a block list's dash is indented from its key.
    dash: String,
    /// The space, if any, after a comma or a colon in flow style.
    pub(super) gap: &'static str,
}

impl Style {
    pub fn of(document: &Document) -> Self {
        let text = document.text;
        let first_line = text.split_inclusive('\n').next().unwrap_or_default();
        let newline = if first_line.ends_with("\r\n") { "\r\n" } else { "\n" };
        let json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let (mut step, mut dash) = (None, None);
        if json {
            let line = text.trim().lines().skip(1).find(|line| !line.trim().is_empty());
            step = Some(
                line.unwrap_or_default()
                    .chars()
                    .take_while(|letter| letter.is_whitespace())
                    .collect(),
            );
        } else {
            measure(document, &document.root, &mut step, &mut dash);
        }
        let step = step.unwrap_or("  ".into());
        let gap = if json && !text.contains("\": ") { "" } else { " " };
        Self { newline, json, dash: dash.unwrap_or(step.clone()), step, gap }
    }

    /// A mapping's entries or a list's items, as whole lines in block style.
    pub fn block(&self, value: &Value, indent: &str) -> String {
        members(value).map(|member| self.block_member(member, indent)).collect()
    }

    pub(super) fn block_member(&self, (key, value): Member, indent: &str) -> String {
        let newline = self.newline;
        match (key.map(|key| self.text(key, false)), self.inline(value)) {
            (Some(key), Some(value)) => format!("{indent}{key}: {value}{newline}"),
            (Some(key), None) => format!("{indent}{key}:{newline}{}", self.below(value, indent)),
            (None, Some(value)) => format!("{indent}- {value}{newline}"),
            (None, None) => {
                format!("{indent}- {}", self.block(value, &format!("{indent}  ")).trim_start())
            }
        }
    }

    /// The lines of a value whose key is at `indent`.
    pub(super) fn below(&self, value: &Value, indent: &str) -> String {
        let step = if matches!(value.data, Data::List(_)) { &self.dash } else { &self.step };
        self.block(value, &format!("{indent}{step}"))
    }

    /// The value in block style if it fits on its key's line, or `None` if it needs lines of its
    /// own.
    pub(super) fn inline(&self, value: &Value) -> Option<String> {
        match &value.data {
            Data::Text(text) => Some(self.text(text, false)),
            _ => members(value).next().is_none().then(|| self.flow(value, None)),
        }
    }

    /// The value in flow style. Given the `indent` of its first line, JSON gets a line for each
    /// member.
    pub fn flow(&self, value: &Value, indent: Option<&str>) -> String {
        let (open, close) = match &value.data {
            Data::Text(text) => return self.text(text, true),
            Data::Bare(text) => return if text.is_empty() { "null" } else { text }.into(),
            Data::List(_) => ('[', ']'),
            Data::Map(_) => ('{', '}'),
        };
        let indent = indent.filter(|_| self.json && !value.is_empty_collection());
        let inner = indent.map(|indent| format!("{indent}{}", self.step));
        let parts: Vec<_> =
            members(value).map(|member| self.flow_member(member, inner.as_deref())).collect();
        let Some((indent, inner)) = indent.zip(inner) else {
            return format!("{open}{}{close}", parts.join(&format!(",{}", self.gap)));
        };
        let newline = self.newline;
        let parts = parts.join(&format!(",{newline}{inner}"));
        format!("{open}{newline}{inner}{parts}{newline}{indent}{close}")
    }

    pub(super) fn flow_member(&self, (key, value): Member, indent: Option<&str>) -> String {
        let key = key.map(|key| format!("{}:{}", self.text(key, true), self.gap));
        key.unwrap_or_default() + &self.flow(value, indent)
    }

    /// A string, in quotes if it needs them.
    fn text(&self, text: &str, in_flow: bool) -> String {
        let others = if in_flow { "./_-" } else { "./_- []()\"?=&|,^$+!" };
        let is_plain = !is_bare(text)
            && text.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && !text.ends_with(' ')
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || others.contains(letter));
        let is_printable = text.chars().all(|letter| letter == ' ' || letter.is_ascii_graphic());
        match self.json {
            false if is_plain => text.into(),
            false if is_printable && text.contains('"') => {
                format!("'{}'", text.replace('\'', "''"))
            }
            _ => quoted(text),
        }
    }
}

/// A string in double quotes. JSON leaves some characters as they are that kubectl's YAML rejects,
/// or takes for the end of a line.
fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(letter))
        }
        _ => letter.into(),
    };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}

fn members(value: &Value) -> impl Iterator<Item = Member<'_>> {
    let entries = value.entries().iter().map(|(key, value)| (Some(key.as_str()), value));
    entries.chain(value.items().iter().map(|item| (None, item)))
}

/// Finds how far the first nested block mapping and the first block list are indented.
fn measure(document: &Document, node: &Node, step: &mut Option<String>, dash: &mut Option<String>) {
    match &node.syntax {
        _ if node.flow || (step.is_some() && dash.is_some()) => {}
        Syntax::List(items) => items.iter().for_each(|item| measure(document, item, step, dash)),
        Syntax::Map(entries) => {
            for (key, child) in entries.iter().filter(|(_, child)| !child.flow) {
                let from_key = |offset| {
                    " ".repeat(
                        document.column(offset).saturating_sub(document.column(key.span.start)),
                    )
                };
                match &child.syntax {
                    Syntax::Map(inner) if step.is_none() => {
                        let found = inner.first().map(|(key, _)| from_key(key.span.start));
                        *step = found.filter(|step| !step.is_empty());
                    }
                    Syntax::List(items) if dash.is_none() => {
                        *dash = items.first().map(|item| from_key(document.dash(item.span.start)));
                    }
                    _ => {}
                }
                measure(document, child, step, dash);
            }
        }
        _ => {}
    }
}
