//! One document as a tree that knows where each part is written.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::value::{Data, Value};
use crate::convert::note::Note;

pub(super) const MERGE: &str = "<<";

pub struct Document<'a> {
    pub(super) text: &'a str,
    pub(super) root: Node,
    /// In order. A `#` inside one starts no comment.
    pub(super) scalars: Vec<Range<usize>>,
    /// The first key that a mapping has twice.
    pub(super) duplicate: Option<Note>,
}

pub(super) struct Node {
    pub span: Range<usize>,
    /// 0 for none.
    pub anchor: usize,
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
    pub fn key(&self) -> &str {
        match &self.value.data {
            Data::Text(text) | Data::Bare(text) => text,
            _ => "",
        }
    }
}

impl Document<'_> {
    pub fn value(&self) -> &Value {
        &self.root.value
    }
}

pub(super) fn after_colon(text: &str, key_end: usize) -> usize {
    let rest = text.get(key_end..).unwrap_or_default().trim_start();
    rest.strip_prefix(':').map_or(key_end, |rest| text.len() - rest.len())
}

/// What a merge key's value adds to its mapping; the first of a key counts.
pub(super) fn inherited(merge: &Value) -> impl Iterator<Item = &(String, Value)> {
    merge.entries().iter().chain(merge.items().iter().flat_map(Value::entries))
}

/// A mapping's own keys win over inherited ones.
pub(super) fn merged(entries: &[(Node, Node)]) -> Data {
    let own = entries.iter().filter(|(key, _)| key.key() != MERGE);
    let own: BTreeMap<_, _> = own.map(|(key, node)| (key.key(), &node.value)).collect();
    let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
    for (key, node) in entries {
        let given: Vec<_> = match key.key() {
            MERGE => inherited(&node.value).map(|(key, value)| (key.as_str(), value)).collect(),
            key => vec![(key, &node.value)],
        };
        for (key, value) in given.into_iter().filter(|(key, _)| seen.insert(*key)) {
            all.push((key.to_owned(), own.get(key).copied().unwrap_or(value).clone()));
        }
    }
    Data::Map(all)
}
