//! Damage to input that was valid, which gets further into a parser than noise does.

use serde_json::{Value, json};

use crate::{Rng, pick};

const NUMBERS: &str = "0 1 -1 255 256 65535 65536 2147483648 4294967295 4294967296 \
                       9223372036854775807 18446744073709551615 18446744073709551616 0xffffffff \
                       1e999 NaN";

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\0", "\n", "\r\n", "\t", " ", ",", ":", ": ", "=", "-", "--", "_", ".", "..", "/", "/../", "*",
    "**", "?", "[", "]", "{", "}", "\"", "'", "\\", "#", "&a ", "*a", "<<: ", "!!binary ", "---\n",
    "~", "null", "é", "€", "\u{feff}", "\u{1b}[2J",
];

/// A number at the edge of what some type can hold.
pub fn number(rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(NUMBERS.split(' '))).unwrap_or_default()
}

/// Between one and `most` random bytes.
pub fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(1..=most)).map(|_| rng.u8(..)).collect()
}

/// A few words that mean something in some syntax.
pub fn text(rng: &mut Rng) -> String {
    let word = |rng: &mut Rng| match rng.u8(..4) {
        0 => number(rng).to_owned(),
        1 => rng.alphanumeric().to_string(),
        _ => pick(rng, TOKENS).to_string(),
    };
    (0..rng.u8(..5)).map(|_| word(rng)).collect()
}

/// Replaces one of the input's numbers, if it has any, with an extreme one.
pub fn one_number(rng: &mut Rng, input: &[u8]) -> Vec<u8> {
    let mut runs = Vec::from_iter(
        input.chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()),
    );
    let numbers = Vec::from_iter(runs.iter_mut().filter(|run| run[0].is_ascii_digit()));
    if let Some(run) = rng.choice(numbers) {
        *run = number(rng).as_bytes();
    }
    runs.concat()
}

/// The input with up to three random cuts, flips, repeats or insertions.
pub fn bytes(rng: &mut Rng, input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(1..24)).min(bytes.len());
        match rng.u8(..9) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 if start < end => bytes[start] ^= 1 << rng.u8(..8),
            3 => bytes[start..end.min(start + 4)].fill(*pick(rng, &[0, 0x7f, 0xff])),
            4 => drop(bytes.splice(start..end, noise(rng, 8))),
            5 => {
                let repeated = bytes[start..end].repeat(*pick(rng, &[1, 2, 200]));
                bytes.splice(start..start, repeated);
            }
            6 => bytes = one_number(rng, &bytes),
            _ => drop(bytes.splice(start..start, text(rng).into_bytes())),
        }
    }
    bytes
}

/// Changes one place in the value, usually a deep one.
pub fn json(rng: &mut Rng, value: &mut Value) {
    let (goes_deeper, keeps_its_type) = (rng.u8(..8) > 0, rng.u8(..4) > 0);
    let children = match value {
        Value::Array(items) => Vec::from_iter(items),
        Value::Object(fields) => Vec::from_iter(fields.values_mut()),
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children).filter(|_| goes_deeper) {
        return json(rng, child);
    }
    match value {
        Value::Array(items) if keeps_its_type => items.extend(items.clone()),
        Value::Object(fields) if keeps_its_type => {
            let key = rng.choice(Vec::from_iter(fields.keys().cloned()));
            let moved = key.and_then(|key| fields.remove(&key)).filter(|_| rng.bool());
            fields.extend(moved.map(|moved| (text(rng), moved)));
        }
        Value::String(string) if keeps_its_type => {
            *string = String::from_utf8_lossy(&bytes(rng, string.as_bytes())).into();
        }
        _ => {
            let number = serde_json::from_str(number(rng)).unwrap_or_default();
            let others = [json!(null), json!(true), json!([]), json!({}), json!([value]), number];
            *value = pick(rng, &others).clone();
        }
    }
}
