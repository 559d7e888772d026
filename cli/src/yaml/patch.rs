//! Finds the smallest edits that make a document mean another value.

use std::collections::BTreeMap;

use super::diagnostic::Diagnostic;
use super::layout::{self, Edit, Slot};
use super::render::Style;
use super::tree::{Document, MERGE, Node, Syntax, after_colon, inherited};
use super::value::{Data, Value};

/// The text of `document`, changed to mean `wanted`. The result is parsed again, and is an error
/// unless it does mean that.
pub fn rewrite(document: &Document, style: &Style, wanted: &Value) -> Result<String, Diagnostic> {
    if let Some(duplicate) = &document.duplicate {
        return Err(duplicate.clone());
    }
    let mut patch = Patch { document, style, anchors: BTreeMap::new(), edits: Vec::new() };
    patch.update(&document.root, wanted);
    // The sort is stable, so what is added to an inner collection comes first.
    patch.edits.sort_by_key(|Edit { range, .. }| (range.start, range.end));
    let (mut text, mut copied) = (String::new(), 0);
    for Edit { range, text: new } in &patch.edits {
        text = text + document.slice(copied..range.start) + new;
        copied = range.end;
    }
    text += document.slice(copied..document.text.len());
    if matches!(Document::parse(&text), Ok(Some(result)) if result.value() == wanted) {
        return Ok(text);
    }
    Err(Diagnostic::at(
        document.value().offset,
        "it is written in a form of YAML that cannot be edited safely",
    ))
}

struct Patch<'a> {
    document: &'a Document<'a>,
    style: &'a Style,
    /// What each anchor that is still there means after the edits.
    anchors: BTreeMap<usize, Value>,
    edits: Vec<Edit>,
}

impl<'a> Patch<'a> {
    /// Edits `node` where it stands. Returns false, with no edit made, if it must be replaced.
    fn update(&mut self, node: &Node, wanted: &'a Value) -> bool {
        // A collection that becomes empty, or stops being so, is written anew: `{}` and `[]` are
        // placeholders and not a choice of style, and block style cannot be empty.
        let changes_form = node.value.is_empty_collection() != wanted.is_empty_collection();
        let slots = match (&node.syntax, &wanted.data) {
            (Syntax::Scalar, _) if node.value == *wanted => Vec::new(),
            (Syntax::Alias(id), _) if self.anchors.get(id) == Some(wanted) => Vec::new(),
            _ if changes_form => return false,
            (Syntax::List(items), Data::List(wanted)) => self.list(node, items, wanted),
            (Syntax::Map(entries), Data::Map(_)) => self.map(node, entries, wanted),
            _ => return false,
        };
        if slots.iter().any(|slot| !matches!(slot, Slot::Keep(_))) {
            self.edits.extend(if node.flow {
                layout::flow(self.document, self.style, node, &slots)
            } else {
                layout::block(self.document, self.style, &slots)
            });
        }
        if node.anchor != 0 {
            self.anchors.insert(node.anchor, wanted.clone());
        }
        true
    }

    /// Matches the items with the wanted ones by their offsets. A wanted item without one is new.
    fn list(&mut self, list: &Node, items: &[Node], wanted: &'a [Value]) -> Vec<Slot<'a>> {
        let (mut slots, mut wanted) = (Vec::new(), wanted.iter().peekable());
        for item in items {
            while let Some(new) = wanted.next_if(|new| new.offset.is_none()) {
                slots.push(Slot::Add((None, new)));
            }
            let start =
                if list.flow { item.span.start } else { self.document.dash(item.span.start) };
            let span = start..item.span.end;
            match wanted.next_if(|new| new.offset == item.value.offset) {
                Some(new) if self.update(item, new) => slots.push(Slot::Keep(span)),
                Some(new) => slots.extend([Slot::Drop(span), Slot::Add((None, new))]),
                None => slots.push(Slot::Drop(span)),
            }
        }
        slots.extend(wanted.map(|new| Slot::Add((None, new))));
        slots
    }

    fn map(&mut self, map: &Node, entries: &[(Node, Node)], wanted: &'a Value) -> Vec<Slot<'a>> {
        let (mut slots, mut merged) = (Vec::new(), None);
        for (key, node) in entries {
            let stays = if key.key() == MERGE {
                // A merge can be overridden, but it cannot be made to leave a key out.
                merged = self.after_edits(node);
                merged
                    .take_if(|merged| inherited(merged).any(|(key, _)| wanted.get(key).is_none()));
                merged.is_some()
            } else if let Some(new) = wanted.get(key.key()) {
                self.keep_anchors(key);
                if !self.update(node, new) {
                    self.replace(map, key, node, new);
                }
                true
            } else {
                false
            };
            let span = key.span.start..node.span.end;
            slots.push(if stays { Slot::Keep(span) } else { Slot::Drop(span) });
        }
        // A new first entry goes first, unless the old one shares its line with a list item's dash.
        let has_room =
            entries.first().is_some_and(|(key, _)| self.document.indent(key.span.start).is_some());
        for (index, (name, new)) in wanted.entries().iter().enumerate() {
            let from_merge = merged.iter().flat_map(inherited).find(|(key, _)| key == name);
            let is_written = entries.iter().any(|(key, _)| key.key() == name);
            if !is_written && from_merge.is_none_or(|(_, value)| value != new) {
                let is_first = index == 0 && from_merge.is_none() && (map.flow || has_room);
                let place = if is_first { 0 } else { slots.len() };
                slots.insert(place, Slot::Add((Some(name), new)));
            }
        }
        slots
    }

    /// What a merge key's value means once the anchors that it names have been edited.
    fn after_edits(&mut self, node: &Node) -> Option<Value> {
        match &node.syntax {
            Syntax::Alias(id) => self.anchors.get(id).cloned(),
            Syntax::List(items) => {
                let items: Option<Vec<_>> =
                    items.iter().map(|item| self.after_edits(item)).collect();
                items.map(Value::list)
            }
            _ => Some(node.value.clone()),
        }
    }

    fn keep_anchors(&mut self, key: &Node) {
        if key.anchor != 0 {
            self.anchors.insert(key.anchor, key.value.clone());
        }
    }

    /// Writes a new value for a key in place of `node`.
    fn replace(&mut self, map: &Node, key: &Node, node: &Node, new: &Value) {
        let (document, style) = (self.document, self.style);
        let old = after_colon(document.text, key.span.end)..node.span.end;
        if map.flow {
            let new = style.flow(new, document.indent(key.span.start));
            return self.edits.push(Edit { range: old, text: format!("{}{new}", style.gap) });
        }
        let indent = " ".repeat(document.column(key.span.start));
        let (inline, below) = match style.inline(new) {
            Some(inline) => (format!(" {inline}"), String::new()),
            None => (String::new(), style.below(new, &indent)),
        };
        let next_line = document.next_line(old.end);
        let comments = document.comments(old.clone(), &indent);
        self.edits.extend([
            Edit { range: old, text: inline },
            Edit { range: next_line..next_line, text: comments + &below },
        ]);
    }
}
