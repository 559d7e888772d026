//! Builds a [`Document`] from the parser's events.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_saphyr::granit_parser::{
    Event, Options, Parser, ScalarStyle, Span, StrInput, StructureStyle,
};

use super::diagnostic::Diagnostic;
use super::tree::{Document, Node, Syntax, after_colon, merged};
use super::value::{Data, Size, Value, is_bare};

/// Aliases multiply, so without this limit a small file could stand for an enormous tree.
const MAX_ALIASED_VALUES: usize = 200_000;
const MAX_VALUES: usize = 500_000;
/// Editing a mapping takes time that grows with the square of its size.
const MAX_KEYS: usize = 10_000;
const MAX_DEPTH: usize = 100;

impl<'a> Document<'a> {
    /// Parses one document, or returns `None` if the text has only comments.
    pub fn parse(text: &'a str) -> Result<Option<Self>, Diagnostic> {
        let mut options = Options::default();
        options.set_emit_comments(false);
        options.emit_anchor_events = true;
        let mut reader = Reader {
            text,
            parser: Parser::new_from_str_with_options(text, options),
            anchors: BTreeMap::new(),
            values: 0,
            aliased: 0,
            scalars: Vec::new(),
            duplicate: None,
        };
        let mut root = None;
        loop {
            match reader.next()? {
                (Event::StreamEnd, _) => break,
                (Event::DocumentStart(..), span) if root.is_some() => {
                    return Err(Diagnostic::at(
                        span.start.byte_offset(),
                        "expected --- before this line",
                    ));
                }
                (Event::DocumentStart(..), _) => root = reader.node(0)?,
                _ => {}
            }
        }
        let Reader { scalars, duplicate, .. } = reader;
        Ok(root.map(|root| Self { text, root, scalars, duplicate }))
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Value>,
    /// How many values and keys have been read.
    values: usize,
    /// How many values the aliases so far stand for.
    aliased: usize,
    scalars: Vec<Range<usize>>,
    duplicate: Option<Diagnostic>,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Diagnostic> {
        let event = self.parser.next_event().ok_or(Diagnostic::at(None, "it ends too early"))?;
        event.map_err(|error| {
            let offset =
                self.text.char_indices().nth(error.marker().index()).map(|(offset, _)| offset);
            let offset = offset.unwrap_or(self.text.trim_end().len());
            Diagnostic::at(Some(offset), format!("it is not valid YAML: {}", error.info()))
        })
    }

    /// Reads the next node, or returns `None` if the next event does not start one.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Diagnostic> {
        let (event, span) = self.next()?;
        let anchor = event.anchor_id().unwrap_or(0);
        // A node's span includes its anchor and its tag, so that they are removed with it.
        let anchored = if anchor == 0 { None } else { Some(self.next()?.1.start) };
        let marks = [anchored, span.tag_start()].into_iter().flatten();
        let first_mark = marks.filter_map(|mark| mark.byte_offset()).min();
        let mut span = span.byte_range().unwrap_or_default();
        if depth > MAX_DEPTH {
            return Err(Diagnostic::at(Some(span.start), "it is nested too deeply"));
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            let text = format!("this document has more than {MAX_VALUES} keys and values");
            return Err(Diagnostic::at(Some(span.start), text));
        }
        let (syntax, data, flow) = match event {
            Event::Scalar(text, style, _, tag) => {
                let is_plain = style == ScalarStyle::Plain;
                if matches!(style, ScalarStyle::Literal | ScalarStyle::Folded) {
                    span = self.block_scalar_span(span, &text);
                }
                self.scalars.push(span.clone());
                let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let bare = is_plain && !is_text && is_bare(&text);
                (Syntax::Scalar, if bare { Data::Bare } else { Data::Text }(text.into()), false)
            }
            Event::Alias(id) => (Syntax::Alias(id), self.resolve(id, span.start)?, false),
            Event::SequenceStart(style, ..) | Event::MappingStart(style, ..) => {
                let (children, end) = self.children(depth)?;
                let flow = style == StructureStyle::Flow;
                if matches!(event, Event::MappingStart(..)) {
                    let entries = self.pair(children)?;
                    span.end =
                        entries.last().filter(|_| !flow).map_or(end, |(_, last)| last.span.end);
                    let data = merged(&entries);
                    (Syntax::Map(entries), data, flow)
                } else {
                    span.end = children.last().filter(|_| !flow).map_or(end, |last| last.span.end);
                    let items = children.iter().map(|item| item.value.clone()).collect();
                    (Syntax::List(children), Data::List(items), flow)
                }
            }
            _ => return Ok(None),
        };
        let value = Value { data, offset: Some(span.start) };
        span.start = first_mark.filter(|_| !span.is_empty()).unwrap_or(span.start);
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(Node { span, anchor, flow, syntax, value }))
    }

    /// A collection's nodes, and the end of its closing bracket if it has one.
    fn children(&mut self, depth: usize) -> Result<(Vec<Node>, usize), Diagnostic> {
        let mut children = Vec::new();
        loop {
            if let Some(Ok((Event::SequenceEnd | Event::MappingEnd, span))) = self.parser.peek() {
                let end = span.start.byte_offset().unwrap_or(0) + 1;
                self.next()?;
                return Ok((children, end));
            }
            children.push(self.node(depth + 1)?.ok_or(Diagnostic::at(None, "it ends too early"))?);
        }
    }

    /// Trims the parser's span, which runs on to the next token. Only a scalar that starts with
    /// `|+` owns the blank lines before that.
    fn block_scalar_span(&self, span: Range<usize>, value: &str) -> Range<usize> {
        let written = self.text.get(..span.end).unwrap_or_default();
        let blank_lines = value.len() - value.trim_end_matches('\n').len();
        let end = written.trim_end().len();
        let mut breaks = written.get(end..).unwrap_or_default().match_indices('\n');
        let end = end + breaks.nth(blank_lines.saturating_sub(1)).map_or(0, |(offset, _)| offset);
        span.start.min(end)..end
    }

    fn resolve(&mut self, id: usize, offset: usize) -> Result<Data, Diagnostic> {
        let value =
            self.anchors.get(&id).ok_or(Diagnostic::at(Some(offset), "this alias holds itself"))?;
        let Size { values, depth } = value.size();
        self.aliased += values;
        if self.aliased > MAX_ALIASED_VALUES || depth > MAX_DEPTH {
            return Err(Diagnostic::at(Some(offset), "its aliases stand for too much"));
        }
        Ok(value.data.clone())
    }

    /// Groups a mapping's children into its keys and values.
    fn pair(&mut self, children: Vec<Node>) -> Result<Vec<(Node, Node)>, Diagnostic> {
        let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
        let mut children = children.into_iter();
        while let (Some(key), Some(mut node)) = (children.next(), children.next()) {
            if matches!(key.value.data, Data::List(_) | Data::Map(_)) {
                return Err(Diagnostic::at(key.value.offset, "this key is not text"));
            }
            if entries.len() == MAX_KEYS {
                let text = format!("this mapping has more than {MAX_KEYS} keys");
                return Err(Diagnostic::at(key.value.offset, text));
            }
            if !seen.insert(key.key().to_owned()) && self.duplicate.is_none() {
                let problem = format!("the key {} is given twice", key.key());
                self.duplicate = Some(Diagnostic::at(key.value.offset, problem));
            }
            // A value that is left out, as in `key:`, gets an empty span after the colon.
            let written = self.text.get(node.span.clone()).unwrap_or_default();
            let is_null = matches!(node.syntax, Syntax::Scalar) && node.value.is_null();
            if written.is_empty() || (is_null && !written.ends_with(node.key())) {
                let end = after_colon(self.text, key.span.end);
                node.span = end..end;
            }
            node.value.offset = key.value.offset;
            entries.push((key, node));
        }
        Ok(entries)
    }
}
