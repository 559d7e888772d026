//! Splits a selector at its top-level `&&`, keeping the user's own text.

/// How deep in brackets and bindings a selector is still split.
const MAX_DEPTH: usize = 16;

/// One operand of the conjunction.
#[derive(Debug, PartialEq)]
pub struct Part {
    /// The operand as the user wrote it, on one line.
    pub text: String,
    /// The operand inside the `cel.bind` calls that were around it, so that it evaluates alone.
    pub source: String,
}

pub fn split(source: &str) -> Vec<Part> {
    parts(&without_comments(source), 0)
}

fn parts(source: &str, depth: usize) -> Vec<Part> {
    let source = source.trim();
    let whole = || {
        let text = source.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        vec![Part { text, source: source.into() }]
    };
    // `||` and `?:` bind more loosely than `&&`, so with either the whole is no conjunction.
    if depth > MAX_DEPTH || cut(source, "||").len() > 1 || has_conditional(source) {
        return whole();
    }
    if let operands @ [_, _, ..] = &cut(source, "&&")[..] {
        return operands.iter().flat_map(|operand| parts(operand, depth + 1)).collect();
    }
    if let Some(inner) = inside(source, "(") {
        return parts(inner, depth + 1);
    }
    match inside(source, "cel.bind(").map(|arguments| cut(arguments, ",")).as_deref() {
        Some([name, value, body]) => {
            let bound = |Part { text, source }| Part {
                text,
                source: format!("cel.bind({name},{value}, {source})"),
            };
            parts(body, depth + 1).into_iter().map(bound).collect()
        }
        _ => whole(),
    }
}

/// What is between `opening` and the bracket that closes it, if that ends the text.
fn inside<'a>(source: &'a str, opening: &str) -> Option<&'a str> {
    let inner = source.strip_prefix(opening)?.strip_suffix(')')?;
    code(inner).iter().all(|position| position.depth >= 0).then_some(inner)
}

fn has_conditional(source: &str) -> bool {
    // A question mark after a dot is the optional selection `a.?b`, and no conditional.
    cut(source, "?").iter().rev().skip(1).any(|before| !before.trim_end().ends_with('.'))
}

/// Splits the text at each separator that is outside strings, comments and brackets.
fn cut<'a>(source: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for Position { offset, depth } in code(source) {
        if depth == 0 && offset >= start && source[offset..].starts_with(separator) {
            pieces.push(&source[start..offset]);
            start = offset + separator.len();
        }
    }
    pieces.push(&source[start..]);
    pieces
}

fn without_comments(source: &str) -> String {
    let (mut kept, mut start) = (String::new(), 0);
    let starts_comment = |position: &Position| source[position.offset..].starts_with("//");
    for Position { offset, .. } in code(source).into_iter().filter(starts_comment) {
        kept += &source[start..offset];
        start = source[offset..].find('\n').map_or(source.len(), |end| offset + end);
    }
    kept + &source[start..]
}

/// Where a character is in a selector.
struct Position {
    /// The offset in bytes.
    offset: usize,
    /// How many brackets are open after the character.
    depth: i32,
}

/// The position of each character outside strings. A comment counts as its first character.
fn code(source: &str) -> Vec<Position> {
    let (mut found, mut depth, mut offset) = (Vec::new(), 0, 0);
    while let Some(first) = source[offset..].chars().next() {
        let rest = &source[offset..];
        if matches!(first, '"' | '\'') {
            offset += string_length(rest, source[..offset].ends_with(['r', 'R']));
            continue;
        }
        depth += i32::from("([{".contains(first)) - i32::from(")]}".contains(first));
        found.push(Position { offset, depth });
        let comment = rest.starts_with("//").then(|| rest.find('\n').unwrap_or(rest.len()));
        offset += comment.unwrap_or(first.len_utf8());
    }
    found
}

/// The length in bytes of the string literal that starts the text, with its quotes.
fn string_length(text: &str, is_raw: bool) -> usize {
    let quotes = ["\"\"\"", "'''", "\"", "'"];
    let quote = quotes.into_iter().find(|quote| text.starts_with(quote)).unwrap_or_default();
    let mut rest = text.char_indices().skip(quote.len());
    while let Some((offset, character)) = rest.next() {
        if text[offset..].starts_with(quote) {
            return offset + quote.len();
        } else if character == '\\' && !is_raw {
            rest.next();
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_conjunction_at_the_top_is_split() {
        for (source, expected) in [
            ("a && (b &&\n  c) && (d || e)", &["a", "b", "c", "d || e"][..]),
            ("a && b || c", &["a && b || c"]),
            ("a && b ? c : d", &["a && b ? c : d"]),
            ("a.?b.orValue(c) && d[?e]", &["a.?b.orValue(c)", "d[?e]"]),
            ("(a) == (b && c)", &["(a) == (b && c)"]),
            ("!(a && b) && f(c && d)", &["!(a && b)", "f(c && d)"]),
            (r#"a == "é\" && //" && r'\' == b"#, &[r#"a == "é\" && //""#, r"r'\' == b"]),
            ("a == '''it's && ''' // don't || (\n&& b // end", &["a == '''it's && '''", "b"]),
            ("a && 'open", &["a", "'open"]),
        ] {
            let texts: Vec<_> = split(source).into_iter().map(|part| part.text).collect();
            assert_eq!(texts, expected, "{source}");
        }
    }

    #[test]
    fn each_clause_keeps_its_bindings() {
        let parts = split("cel.bind(a, f(x, y), a.b && cel.bind(c, a.d, c))");
        let sources: Vec<_> = parts.iter().map(|part| &part.source).collect();
        let nested = "cel.bind(a, f(x, y), cel.bind(c, a.d, c))";
        assert_eq!(sources, ["cel.bind(a, f(x, y), a.b)", nested]);
    }
}
