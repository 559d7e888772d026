//! The edits that add members to a collection and drop others, around its comments and commas.

use std::ops::Range;

use super::render::{Member, Style};
use super::tree::{Document, Node};

pub(super) type Edit = (Range<usize>, String);

/// What becomes of one place in a collection.
pub(super) enum Slot<'a> {
    Keep(Range<usize>),
    Drop(Range<usize>),
    Add(Member<'a>),
}

impl Slot<'_> {
    fn span(&self) -> Option<&Range<usize>> {
        if let Self::Keep(span) | Self::Drop(span) = self { Some(span) } else { None }
    }
}

impl Document<'_> {
    pub(super) fn slice(&self, range: Range<usize>) -> &str {
        self.text.get(range).unwrap_or_default()
    }

    fn line_start(&self, at: usize) -> usize {
        self.slice(0..at).rfind('\n').map_or(0, |end| end + 1)
    }

    /// The start of the line of `at`, or of the comments right above it.
    fn above_comments(&self, at: usize) -> usize {
        let start = self.line_start(at);
        let above = self.slice(0..start).split_inclusive('\n').rev();
        start
            - above
                .take_while(|line| line.trim_start().starts_with('#'))
                .map(str::len)
                .sum::<usize>()
    }

    pub(super) fn next_line(&self, at: usize) -> usize {
        self.slice(at..self.text.len()).find('\n').map_or(self.text.len(), |end| at + end + 1)
    }

    pub(super) fn column(&self, at: usize) -> usize {
        at - self.line_start(at)
    }

    /// The space before `at`, if its line has nothing else before it.
    pub(super) fn indent(&self, at: usize) -> Option<&str> {
        Some(self.slice(self.line_start(at)..at)).filter(|before| before.trim().is_empty())
    }

    /// The dash of the block list item that starts at `at`.
    pub(super) fn dash(&self, at: usize) -> usize {
        let mut starts = std::iter::successors(Some(self.line_start(at)), |start| {
            Some(self.line_start(start.checked_sub(1)?))
        });
        let dash = starts.find_map(|start| {
            let rest = self.slice(start..at).trim_start_matches(' ');
            rest.starts_with('-').then_some(at - rest.len())
        });
        dash.unwrap_or(at)
    }

    /// The comments in text that is about to go, each as a line at `indent`.
    pub(super) fn comments(&self, range: Range<usize>, indent: &str) -> String {
        let (mut lines, mut from) = (String::new(), range.start);
        for (at, _) in self.slice(range.clone()).match_indices('#') {
            let at = range.start + at;
            if at >= from && !self.scalars.iter().any(|scalar| scalar.contains(&at)) {
                from = self.next_line(at);
                lines = lines + indent + self.slice(at..from);
            }
        }
        lines
    }
}

pub(super) fn block(document: &Document, style: &Style, slots: &[Slot]) -> Vec<Edit> {
    let Some(first) = slots.iter().find_map(Slot::span) else { return Vec::new() };
    let indent = " ".repeat(document.column(first.start));
    let (mut edits, mut at) = (Vec::new(), document.above_comments(first.start));
    for slot in slots {
        if let Some(span) = slot.span() {
            at = document.next_line(span.end);
        }
        match slot {
            Slot::Keep(_) => {}
            Slot::Add(member) => edits.push((at..at, style.block_member(*member, &indent))),
            Slot::Drop(span) => {
                let comments = document.comments(span.start..at, &indent);
                edits.push(match document.indent(span.start) {
                    Some(_) => (document.line_start(span.start)..at, comments),
                    // The dash that shares its line stays.
                    None => (span.start - 1..at, format!("{}{comments}", style.newline)),
                });
            }
        }
    }
    edits
}

pub(super) fn flow(document: &Document, style: &Style, node: &Node, slots: &[Slot]) -> Vec<Edit> {
    let first = slots.iter().find_map(Slot::span).map_or(node.span.end - 1, |span| span.start);
    let indent = document.indent(first);
    let comma = match indent {
        Some(indent) => format!(",{}{indent}", style.newline),
        None => format!(",{}", style.gap),
    };
    let mut edits = Vec::new();
    // Each run of changes is one edit, of what lies between two members that stay.
    let (mut kept, mut dropped, mut added) = (None, None, Vec::new());
    for slot in slots.iter().map(Some).chain([None]) {
        let next = match slot {
            Some(Slot::Add(member)) => {
                added.push(style.flow_member(*member, indent));
                continue;
            }
            Some(Slot::Drop(span)) => {
                dropped = Some(span.end);
                continue;
            }
            Some(Slot::Keep(span)) => Some(span),
            None => None,
        };
        if dropped.is_some() || !added.is_empty() {
            let start = kept.unwrap_or(first);
            let mut range = start..next.map(|next| next.start).or(dropped).unwrap_or(start);
            let ends = |present: bool| present.then(String::new);
            let parts = ends(kept.is_some()).into_iter().chain(added.drain(..));
            let parts: Vec<_> = parts.chain(ends(next.is_some())).collect();
            let mut text = parts.join(&comma);
            // A trailing comma stays with the last member, ahead of any comment.
            if next.is_none() && document.slice(range.end..node.span.end).starts_with(',') {
                range.end += 1;
                text.push(',');
            }
            let margin = " ".repeat(document.column(first));
            let comments = document.comments(range.clone(), &margin);
            if !comments.is_empty() {
                text = format!("{} {}{margin}", text.trim_end(), comments.trim_start());
                // Leave no empty line behind.
                if document.slice(range.end..document.next_line(range.end)).trim().is_empty() {
                    text.truncate(text.trim_end().len());
                }
            }
            edits.push((range, text));
        }
        (kept, dropped) = (next.map(|next| next.end), None);
    }
    edits
}
