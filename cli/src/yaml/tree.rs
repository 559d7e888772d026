//! One document as a tree that knows where each part is written.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::diagnostic::Diagnostic;
use super::value::{Data, Value};

/// The key whose value, a mapping or a list of them, adds its entries to the mapping around it.
pub(super) const MERGE: &str = "<<";

pub struct Document<'a> {
    pub(super) text: &'a str,
    pub(super) root: Node,
    /// The span of each scalar, in order. A `#` inside one starts no comment.
    pub(super) scalars: Vec<Range<usize>>,
    /// The first key that a mapping has twice.
    pub(super) duplicate: Option<Diagnostic>,
}

pub(super) struct Node {
    pub span: Range<usize>,
    /// The parser's number for the node's anchor, or 0 if it has none.
    pub anchor: usize,
    /// Whether it is a collection in brackets or braces.
    pub flow: bool,
    pub syntax: Syntax,
    pub value: Value,
}

pub(super) enum Syntax {
    Scalar,
    Alias(usize),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// The node's text, for a node that is a mapping's key.
    pub fn key(&self) -> &str {
        match &self.value.data {
            Data::Text(text) | Data::Bare(text) => text,
            _ => "",
        }
    }
}

impl Document<'_> {
    pub fn text(&self) -> &str {
        self.text
    }

    pub fn value(&self) -> &Value {
        &self.root.value
    }
}

/// The offset after the colon that follows a key.
pub(super) fn after_colon(text: &str, key_end: usize) -> usize {
    let rest = text.get(key_end..).unwrap_or_default().trim_start();
    rest.strip_prefix(':').map_or(key_end, |rest| text.len() - rest.len())
}

/// The entries that a merge key's value adds to its mapping. If a key repeats, the first counts.
pub(super) fn inherited(merge: &Value) -> impl Iterator<Item = &(String, Value)> {
    merge.entries().iter().chain(merge.items().iter().flat_map(Value::entries))
}

/// The mapping with its merge keys resolved. Its own keys win over inherited ones.
pub(super) fn merged(entries: &[(Node, Node)]) -> Data {
    let written = entries.iter().filter(|(key, _)| key.key() != MERGE);
    let written: BTreeMap<_, _> = written.map(|(key, node)| (key.key(), &node.value)).collect();
    let (mut merged, mut seen) = (Vec::new(), BTreeSet::new());
    for (key, node) in entries {
        let given: Vec<_> = match key.key() {
            MERGE => inherited(&node.value).map(|(key, value)| (key.as_str(), value)).collect(),
            key => vec![(key, &node.value)],
        };
        for (key, value) in given.into_iter().filter(|(key, _)| seen.insert(*key)) {
            merged.push((key.to_owned(), written.get(key).copied().unwrap_or(value).clone()));
        }
    }
    Data::Map(merged)
}
