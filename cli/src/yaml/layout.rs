//! Works out the edits that add members to a collection and drop others, without disturbing its
//! comments and commas.

use std::ops::Range;

use super::render::{Member, Style};
use super::tree::{Document, Node};

/// Replaces a range of the original text.
pub(super) struct Edit {
    pub range: Range<usize>,
    pub text: String,
}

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

    fn line_start(&self, offset: usize) -> usize {
        self.slice(0..offset).rfind('\n').map_or(0, |end| end + 1)
    }

    /// The start of the line that has `offset`, or of the comments right above that line.
    fn above_comments(&self, offset: usize) -> usize {
        let start = self.line_start(offset);
        let above = self.slice(0..start).split_inclusive('\n').rev();
        let comments = above.take_while(|line| line.trim_start().starts_with('#'));
        start - comments.map(str::len).sum::<usize>()
    }

    pub(super) fn next_line(&self, offset: usize) -> usize {
        self.slice(offset..self.text.len())
            .find('\n')
            .map_or(self.text.len(), |end| offset + end + 1)
    }

    pub(super) fn column(&self, offset: usize) -> usize {
        offset - self.line_start(offset)
    }

    /// The white space before `offset`, or `None` if its line has anything else before it.
    pub(super) fn indent(&self, offset: usize) -> Option<&str> {
        Some(self.slice(self.line_start(offset)..offset)).filter(|before| before.trim().is_empty())
    }

    /// The offset of the dash of the block list item that starts at `offset`.
    pub(super) fn dash(&self, offset: usize) -> usize {
        let mut starts = std::iter::successors(Some(self.line_start(offset)), |start| {
            Some(self.line_start(start.checked_sub(1)?))
        });
        let dash = starts.find_map(|start| {
            let rest = self.slice(start..offset).trim_start_matches(' ');
            rest.starts_with('-').then_some(offset - rest.len())
        });
        dash.unwrap_or(offset)
    }

    /// The comments in a range that is about to be removed, each as a line of its own at `indent`.
    pub(super) fn comments(&self, range: Range<usize>, indent: &str) -> String {
        let (mut lines, mut from) = (String::new(), range.start);
        for (offset, _) in self.slice(range.clone()).match_indices('#') {
            let offset = range.start + offset;
            if offset >= from && !self.scalars.iter().any(|scalar| scalar.contains(&offset)) {
                from = self.next_line(offset);
                lines = lines + indent + self.slice(offset..from);
            }
        }
        lines
    }
}

/// The edits for a collection in block style, which has a line or more for each member.
pub(super) fn block(document: &Document, style: &Style, slots: &[Slot]) -> Vec<Edit> {
    let Some(first) = slots.iter().find_map(Slot::span) else { return Vec::new() };
    let indent = " ".repeat(document.column(first.start));
    let (mut edits, mut offset) = (Vec::new(), document.above_comments(first.start));
    for slot in slots {
        if let Some(span) = slot.span() {
            offset = document.next_line(span.end);
        }
        match slot {
            Slot::Keep(_) => {}
            Slot::Add(member) => {
                let text = style.block_member(*member, &indent);
                edits.push(Edit { range: offset..offset, text });
            }
            Slot::Drop(span) => {
                let comments = document.comments(span.start..offset, &indent);
                edits.push(match document.indent(span.start) {
                    Some(_) => {
                        Edit { range: document.line_start(span.start)..offset, text: comments }
                    }
                    // The entry shares its line with a list item's dash, which must stay.
                    None => Edit {
                        range: span.start - 1..offset,
                        text: format!("{}{comments}", style.newline),
                    },
                });
            }
        }
    }
    edits
}

/// The edits for a collection in brackets or braces.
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
                // Nothing follows on this line, so the comment's own line break would leave an
                // empty one.
                if document.slice(range.end..document.next_line(range.end)).trim().is_empty() {
                    text.truncate(text.trim_end().len());
                }
            }
            edits.push(Edit { range, text });
        }
        (kept, dropped) = (next.map(|next| next.end), None);
    }
    edits
}
