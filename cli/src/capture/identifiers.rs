//! Finds what identifies a machine or its owner. It is recognised by its shape, or by the name of
//! the file, label or field that holds it.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use regex::Regex;

use super::format::{CONFIG, PATH};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A name, or a serial number that is not hexadecimal.
    Word,
    /// Hexadecimal digits in groups: a serial number, a UUID or a MAC address.
    Digits,
    /// A serial number in decimal, which another file may give in hexadecimal.
    Decimal,
    Ipv4,
    Ipv6,
    /// A version that looks like an IPv4 address, and must not be replaced.
    Version,
}

/// The range of an identifier in a text, and its kind.
pub type Identifier = (Range<usize>, Kind);

/// Parts of the keys whose values identify hardware.
const SERIALS: &str = "serial|uuid|guid|unique.?id|hive.?id|server.?id|reservation.?id|boot.?\
                       id|machine.?id|asset.?tag";
/// Parts of the keys whose values a person or a cloud chose.
const NAMES: &str = concat!(
    r"host.?name|node.?name|node.?id|(?:node|agent).?pool|\bcluster\b|resource.?group|",
    r"queued.?resource|coordinator.?address\b|node.?group|project|cluster.?(?:name|id)|",
    r"instance.?(?:name|id)|reservation|account|endpoints|(?:slice|partition)-\w+-id|",
    r"_(?:source|url|image|topic)\b|token|secret|password|api.?key|\buid\b|\bslice\b",
);
/// Values that identify nobody, whatever their key.
const PLACEHOLDERS: &[&str] = &["true", "false", "none", "null", "unknown", "localhost", "n/a"];

pub struct Finder {
    serial_key: Regex,
    any_key: Regex,
    value_after_key: Regex,
    uuid_or_mac: Regex,
    long_hex: Regex,
    name_in_text: Regex,
    name_in_path: Regex,
    dotted: Regex,
    colons: Regex,
    version_key: Regex,
}

impl Finder {
    /// Compiles the patterns. In them, `.?` stands for an optional separator between two words.
    pub fn new() -> Result<Self, regex::Error> {
        let pattern = |text: &str| Regex::new(&format!("(?i-u){text}").replace(".?", "[ _-]?"));
        Ok(Self {
            serial_key: pattern(SERIALS)?,
            any_key: pattern(&format!("{SERIALS}|{NAMES}"))?,
            value_after_key: pattern(concat!(
                r#"^[\w-]*(?:["']?[ \t]*[:=][ \t]*"#,
                r#"(?:["'](?<list>[\w.@/:+-]+(?:, ?[\w.@/:+-]+)+)["']"#,
                r#"|["']?(?<one>\w(?:[\w.@/:+=-]*\w)?))| (?<number>\d+)(?m:$))"#,
            ))?,
            uuid_or_mac: pattern(concat!(
                r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
                r"|\b[0-9a-f]{2}(?::[0-9a-f]{2}){5,}\b",
            ))?,
            long_hex: pattern(r"\b[0-9a-f]{13,}\b")?,
            // A kernel module's version names who built it, and a cloud's resource names its
            // project.
            name_in_text: pattern(r"\(([\w.-]+@[\w.-]+)\)|\bprojects/([\w-]+)")?,
            // udev names links after serial numbers, and interfaces after MAC addresses.
            name_in_path: pattern(r"/by-id/[\w.:+-]*_([a-z0-9]+)|\b(?:en|wl)x([0-9a-f]{12})\b")?,
            dotted: pattern(r"\w+(?:\.\w+){3,}")?,
            colons: pattern(r"\w*(?::\w*){2,}")?,
            version_key: pattern("version|release|firmware|vbios|kernel|driver|runtime")?,
        })
    }

    /// The identifiers in `text`, which is held by the file, label or field `name`.
    pub fn identifiers(&self, name: &str, text: &str) -> Vec<Identifier> {
        let shaped = self.uuid_or_mac.find_iter(text);
        let mut identifiers: Vec<_> = shaped.map(|found| (found.range(), Kind::Digits)).collect();
        let mut others = Vec::new();
        if name != PATH {
            identifiers.extend(self.addresses(name, text));
            others.extend(self.whole_value(name, text));
            others.extend(self.keyed_values(text));
        }
        let named = if name == PATH { &self.name_in_path } else { &self.name_in_text };
        let groups = named.captures_iter(text).filter_map(|found| found.get(1).or(found.get(2)));
        others.extend(groups.map(|found| identifier_at(text, found.range())));
        if name == CONFIG {
            // The config's rules choose devices, of other nodes too, by serial numbers and their
            // hashes.
            others.extend(self.long_hex.find_iter(text).map(|found| (found.range(), Kind::Digits)));
        }
        for (range, kind) in others {
            let covers =
                |(taken, _): &Identifier| taken.start <= range.start && range.end <= taken.end;
            if !identifiers.iter().any(covers) {
                identifiers.push((range, kind));
            }
        }
        identifiers.retain(|(range, _)| text.get(range.clone()).is_some_and(identifies_someone));
        identifiers
    }

    fn addresses(&self, name: &str, text: &str) -> Vec<Identifier> {
        // Discovery reads no IP address from the kernel or from a binary file, so what looks like
        // one there is a version.
        let has_only_versions =
            name.starts_with("/sys/") || name.starts_with("/proc/") || text.contains('\0');
        let ipv4 = self.dotted.find_iter(text).filter_map(|found| {
            let address: Ipv4Addr = found.as_str().parse().ok()?;
            let before = text.get(..found.start())?.rsplit(['\n', ',', '{']).next()?;
            let is_version = has_only_versions
                || name.ends_with("release")
                || self.version_key.is_match(last_part(name))
                || self.version_key.is_match(before);
            let kind = if is_version { Kind::Version } else { Kind::Ipv4 };
            (!address.is_loopback() && !address.is_unspecified()).then_some((found.range(), kind))
        });
        let ipv6 = self.colons.find_iter(text).filter_map(|found| {
            let address: Ipv6Addr = found.as_str().parse().ok()?;
            (address.to_bits() > 0xffff).then_some((found.range(), Kind::Ipv6))
        });
        ipv4.chain(ipv6).collect()
    }

    /// The value of a file, label or field whose own name says that it is an identifier.
    fn whole_value(&self, name: &str, text: &str) -> Vec<Identifier> {
        let (key, value) = (last_part(name), text.trim_matches(['\0', ' ', '\t', '\r', '\n']));
        if !self.is_key(key) || value.contains('\n') {
            return Vec::new();
        }
        let parts =
            if key.contains("endpoints") { value.split([',', ':']).collect() } else { vec![value] };
        let range = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        parts.into_iter().map(|part| identifier_at(text, range(part))).collect()
    }

    /// The values in lines such as `KEY: 'value'`, `key=value` and `key 123`.
    fn keyed_values(&self, text: &str) -> Vec<Identifier> {
        let value = |key: regex::Match| {
            let (before, after) = (text.get(..key.start())?, text.get(key.end()..)?);
            let is_in_key = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
            if !self.is_key(text.get(before.trim_end_matches(is_in_key).len()..key.end())?) {
                return None;
            }
            let found = self.value_after_key.captures(after)?;
            let value = ["list", "one", "number"].iter().find_map(|form| found.name(form))?;
            let range = key.end() + value.start()..key.end() + value.end();
            if !self.serial_key.is_match(key.as_str()) {
                Some(identifier_at(text, range))
            } else if found.name("number").is_some() && value.as_str().parse::<u64>().is_ok() {
                Some((range, Kind::Decimal))
            } else {
                // A serial number has a digit. In "cannot read its UUID: not supported", the value
                // is no identifier.
                value
                    .as_str()
                    .contains(|letter: char| letter.is_ascii_digit())
                    .then(|| identifier_at(text, range))
            }
        };
        self.any_key.find_iter(text).filter_map(value).collect()
    }

    /// Whether a key's value is an identifier. A TPU `slice` has a name that is one, but a
    /// `time-slice` does not.
    fn is_key(&self, key: &str) -> bool {
        self.any_key.is_match(key) && !key.ends_with("-slice")
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// The identifier in this range. A prefix that only says what kind of thing is named is left out of
/// it, and so stays.
fn identifier_at(text: &str, mut range: Range<usize>) -> Identifier {
    let value = text.get(range.clone()).unwrap_or_default();
    let bare = ["GPU-", "MIG-", "0x"].iter().find_map(|prefix| value.strip_prefix(prefix));
    let bare = bare.unwrap_or(value);
    range.start = range.end - bare.len();
    let is_digits = bare.chars().filter(char::is_ascii_hexdigit).count() >= 6
        && bare.chars().all(|letter| letter.is_ascii_hexdigit() || "-:".contains(letter));
    (range, if is_digits { Kind::Digits } else { Kind::Word })
}

/// Drivers write zeros, ones or question marks for an identifier that they lack, and a replayed
/// discovery must still see that. A small number is only an index.
fn identifies_someone(value: &str) -> bool {
    let is_only = |filler: &str| {
        value.chars().all(|letter| filler.contains(letter) || "-: ".contains(letter))
    };
    !(is_only("0")
        || is_only("fF")
        || is_only("?")
        || value.parse::<u16>().is_ok()
        || PLACEHOLDERS.iter().any(|placeholder| value.eq_ignore_ascii_case(placeholder)))
}
