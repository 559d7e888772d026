//! Splits a selector at its top-level `&&`, keeping the user's own text.

const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Part {
    /// As it was written, on one line.
    pub text: String,
    /// With the `cel.bind` calls that were around it.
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
    // Both bind more loosely than `&&`.
    if depth > MAX_DEPTH || cut(source, "||").len() > 1 || has_conditional(source) {
        return whole();
    }
    if let terms @ [_, _, ..] = &cut(source, "&&")[..] {
        return terms.iter().flat_map(|term| parts(term, depth + 1)).collect();
    }
    if let Some(inner) = inside(source, "(") {
        return parts(inner, depth + 1);
    }
    match inside(source, "cel.bind(").map(|all| cut(all, ",")).as_deref() {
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
    code(inner).iter().all(|(_, depth)| *depth >= 0).then_some(inner)
}

fn has_conditional(source: &str) -> bool {
    // The other question mark is that of `a.?b`.
    cut(source, "?").iter().rev().skip(1).any(|before| !before.trim_end().ends_with('.'))
}

fn cut<'a>(source: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (at, depth) in code(source) {
        if depth == 0 && at >= start && source[at..].starts_with(separator) {
            pieces.push(&source[start..at]);
            start = at + separator.len();
        }
    }
    pieces.push(&source[start..]);
    pieces
}

fn without_comments(source: &str) -> String {
    let (mut kept, mut start) = (String::new(), 0);
    for (at, _) in code(source).into_iter().filter(|(at, _)| source[*at..].starts_with("//")) {
        kept += &source[start..at];
        start = source[at..].find('\n').map_or(source.len(), |end| at + end);
    }
    kept + &source[start..]
}

/// Where each character outside strings is, and within how many brackets. Of a comment, its first.
fn code(source: &str) -> Vec<(usize, i32)> {
    let (mut found, mut depth, mut at) = (Vec::new(), 0, 0);
    while let Some(first) = source[at..].chars().next() {
        let rest = &source[at..];
        if matches!(first, '"' | '\'') {
            at += string_length(rest, source[..at].ends_with(['r', 'R']));
            continue;
        }
        depth += i32::from("([{".contains(first)) - i32::from(")]}".contains(first));
        found.push((at, depth));
        let comment = rest.starts_with("//").then(|| rest.find('\n').unwrap_or(rest.len()));
        at += comment.unwrap_or(first.len_utf8());
    }
    found
}

fn string_length(text: &str, is_raw: bool) -> usize {
    let quotes = ["\"\"\"", "'''", "\"", "'"];
    let quote = quotes.into_iter().find(|quote| text.starts_with(quote)).unwrap_or_default();
    let mut rest = text.char_indices().skip(quote.len());
    while let Some((at, character)) = rest.next() {
        if text[at..].starts_with(quote) {
            return at + quote.len();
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
