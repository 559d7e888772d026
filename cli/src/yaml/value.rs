//! A document's meaning, with aliases and merge keys resolved.

#[derive(Clone, Debug)]
pub struct Value {
    pub data: Data,
    /// Where the document's text has the value, or its key if it has one. It is `None` for a value
    /// that was added.
    pub offset: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum Data {
    Text(String),
    /// An unquoted scalar that some reader may take for a number, a boolean or null.
    Bare(String),
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
}

/// Values are equal whatever their offsets and the order of their keys.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (&self.data, &other.data) {
            (Data::Text(left), Data::Text(right)) | (Data::Bare(left), Data::Bare(right)) => {
                left == right
            }
            (Data::List(left), Data::List(right)) => left == right,
            (Data::Map(left), Data::Map(right)) => {
                // Keys are nearly always in the same order, and then need no search.
                left.len() == right.len()
                    && left.iter().zip(right).all(|((key, value), (same_place, found))| {
                        Some(value) == if key == same_place { Some(found) } else { other.get(key) }
                    })
            }
            _ => false,
        }
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        Self { data, offset: None }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Data::Text(text.into()).into()
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Data::Bare(number.to_string()).into()
    }
}

impl Value {
    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Data::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()).into()
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Data::List(items.into_iter().collect()).into()
    }

    /// The text of any scalar but null.
    pub fn text(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) | Data::Bare(text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        let spellings = ["", "~", "null", "Null", "NULL"];
        matches!(&self.data, Data::Bare(text) if spellings.contains(&text.as_str()))
    }

    pub fn is_empty_collection(&self) -> bool {
        match &self.data {
            Data::List(items) => items.is_empty(),
            Data::Map(entries) => entries.is_empty(),
            _ => false,
        }
    }

    pub fn items(&self) -> &[Self] {
        if let Data::List(items) = &self.data { items } else { &[] }
    }

    pub fn items_mut(&mut self) -> Option<&mut Vec<Self>> {
        if let Data::List(items) = &mut self.data { Some(items) } else { None }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Data::Map(entries) = &self.data { entries } else { &[] }
    }

    pub fn entries_mut(&mut self) -> Option<&mut Vec<(String, Self)>> {
        if let Data::Map(entries) = &mut self.data { Some(entries) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.entries_mut()?.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn items_of(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    pub(super) fn size(&self) -> Size {
        let children = self.items().iter().chain(self.entries().iter().map(|(_, value)| value));
        let alone = Size { values: 1 + self.text().map_or(0, |text| text.len() / 64), depth: 1 };
        children.map(Self::size).fold(alone, |total, child| Size {
            values: total.values + child.values,
            depth: total.depth.max(child.depth + 1),
        })
    }
}

/// How much memory and stack a value takes.
pub(super) struct Size {
    /// The number of values in it. A long text counts as several.
    pub values: usize,
    pub depth: usize,
}

/// Whether this text, without quotes, would be read as something other than a string. Kubernetes
/// reads YAML 1.1, in which `no` is a boolean and `1_000` a number.
pub(super) fn is_bare(text: &str) -> bool {
    const KEYWORDS: &[&str] =
        &["", "~", "null", "true", "false", "y", "n", "yes", "no", "on", "off"];
    KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text))
        || (text.starts_with(|letter: char| letter.is_ascii_digit() || "+-.".contains(letter))
            && text
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "+-._:".contains(letter)))
}
