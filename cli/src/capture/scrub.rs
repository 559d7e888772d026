//! Replaces each identifier with a number of its own, in every spelling and wherever it occurs.
//!
//! The numbers count the identifiers in their sorted order. So nothing of an original can be worked
//! out from its replacement, and devices that are named after their identifiers stay in order.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::Result;
use regex::{Captures, RegexBuilder};

use super::format::Capture;
use super::identifiers::{Finder, Kind};

/// From this length, hexadecimal digits are an identifier even inside a longer word.
const UNMISTAKABLE_DIGITS: usize = 12;

/// Returns how many identifiers there were. `node_name` is replaced too, even where nothing in the
/// capture marks it as a name.
pub fn scrub(capture: &mut Capture, node_name: Option<&str>) -> Result<usize> {
    let finder = Finder::new()?;
    let (mut originals, mut versions) = (BTreeMap::new(), BTreeSet::new());
    let mut learn = |name: &str, text: &mut String| {
        for (range, kind) in finder.identifiers(name, text) {
            let value = text.get(range).unwrap_or_default().to_ascii_lowercase();
            match (kind, value.parse::<u64>()) {
                (Kind::Version, _) => _ = versions.insert(value),
                (Kind::Decimal, Ok(number)) => _ = originals.insert(format!("{number:016x}"), kind),
                _ => _ = originals.entry(value).or_insert(kind),
            }
        }
    };
    learn("node-name", &mut node_name.unwrap_or_default().to_owned());
    capture.visit(&mut learn);
    originals.retain(|value, _| !versions.contains(value));
    let replacements = replacements(&originals);

    let mut distinctive: Vec<_> =
        replacements.keys().filter(|value| is_distinctive(value)).collect();
    distinctive.sort_by_key(|value| std::cmp::Reverse(value.len()));
    let alternatives: Vec<_> = distinctive.into_iter().map(|value| regex::escape(value)).collect();
    let anywhere = RegexBuilder::new(&alternatives.join("|")).case_insensitive(true).build()?;
    capture.visit(&mut |name, text| {
        // A name such as `gpu` is replaced only where it is labelled as one.
        let mut identifiers = finder.identifiers(name, text);
        identifiers.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        for (range, _) in identifiers {
            let value = text.get(range.clone()).unwrap_or_default().to_ascii_lowercase();
            if let Some(replacement) = replacements.get(&value).filter(|_| !is_distinctive(&value))
            {
                text.replace_range(range, replacement);
            }
        }
        if alternatives.is_empty() {
            return;
        }
        let replace = |found: &Captures| {
            let found = found.get_match();
            let replacement = replacements.get(&found.as_str().to_ascii_lowercase());
            let replacement = replacement.filter(|_| stands_alone(text, found));
            replacement.map_or(found.as_str(), String::as_str).to_owned()
        };
        *text = anywhere.replace_all(text, replace).into_owned();
    });
    Ok(originals.len())
}

/// Every spelling of every original, in lower case, with what takes its place.
fn replacements(originals: &BTreeMap<String, Kind>) -> BTreeMap<String, String> {
    let (mut all, mut numbers) = (BTreeMap::new(), 1u32..);
    for (original, kind) in originals {
        let mut candidates = numbers.by_ref().map(|number| replacement(original, *kind, number));
        let new = candidates.find(|new| !originals.contains_key(new)).unwrap_or_default();
        let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
        if let (Kind::Decimal, Some(old), Some(new)) = (kind, number(original), number(&new)) {
            all.insert(old.to_string(), new.to_string());
            all.insert(format!("{old:x}"), format!("{new:x}"));
        }
        if *kind == Kind::Digits {
            for separator in ["", "-"] {
                let respell = |text: &str| text.replace([':', '-'], separator);
                all.entry(respell(original)).or_insert(respell(&new));
            }
        }
        all.entry(original.clone()).or_insert(new);
    }
    all
}

fn replacement(original: &str, kind: Kind, number: u32) -> String {
    match kind {
        Kind::Word | Kind::Version => format!("hidden-{number:04}"),
        // This range and the IPv6 one are reserved, for benchmarks and for documentation.
        Kind::Ipv4 => {
            Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + number).to_string()
        }
        Kind::Ipv6 => format!("2001:db8::{number}"),
        Kind::Digits | Kind::Decimal => {
            // A one followed by zeros and the number is valid in either base, and is as long as the
            // original.
            let width = original.chars().filter(char::is_ascii_hexdigit).count().saturating_sub(1);
            let digits = format!("1{number:0width$}");
            let mut digits = digits.chars();
            let next = |letter: char| {
                if letter.is_ascii_hexdigit() { digits.next() } else { Some(letter) }
            };
            original.chars().filter_map(next).collect()
        }
    }
}

/// Whether a value is unlikely to occur with another meaning, so that it can be replaced anywhere.
fn is_distinctive(value: &str) -> bool {
    value.len() >= 6 && value.contains(|letter: char| !letter.is_ascii_alphabetic())
}

/// Whether a match is an identifier of its own, and not a part of some longer word.
fn stands_alone(text: &str, found: regex::Match) -> bool {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric();
    let is_joined = text.get(..found.start()).is_some_and(|before| before.ends_with(is_in_word))
        || text.get(found.end()..).is_some_and(|after| after.starts_with(is_in_word));
    let is_digits =
        found.as_str().chars().all(|letter| letter.is_ascii_hexdigit() || "-:".contains(letter));
    !is_joined || (is_digits && found.len() >= UNMISTAKABLE_DIGITS)
}
