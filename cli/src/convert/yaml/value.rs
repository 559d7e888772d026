//! A document's meaning, with aliases and merge keys resolved.

#[derive(Clone, Debug)]
pub struct Value {
    pub data: Data,
    /// Where the document's text has it, or its key. `None` if it is new.
    pub at: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum Data {
    Text(String),
    /// An unquoted scalar that some reader may take for a number, a boolean or null.
    Bare(String),
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
}

/// Neither place nor the order of keys counts.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (&self.data, &other.data) {
            (Data::Text(a), Data::Text(b)) | (Data::Bare(a), Data::Bare(b)) => a == b,
            (Data::List(a), Data::List(b)) => a == b,
            (Data::Map(a), Data::Map(b)) => {
                a.len() == b.len() && a.iter().all(|(key, value)| other.get(key) == Some(value))
            }
            _ => false,
        }
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        Self { data, at: None }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Data::Text(text.into()).into()
    }
}

impl Value {
    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Data::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()).into()
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Data::List(items.into_iter().collect()).into()
    }

    /// Of any scalar but null.
    pub fn text(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) | Data::Bare(text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.data, Data::Bare(text) if ["", "~", "null", "Null", "NULL"].contains(&&**text))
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

    pub fn find(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |value, key| value.get(key))
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn items_of(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    /// Removes what `path` leads to, and each mapping on the way that this empties.
    pub fn prune(&mut self, path: &[&str]) {
        let Some((key, rest)) = path.split_first() else { return };
        let Some(child) = self.get_mut(key) else { return };
        let was_empty = child.is_empty_collection();
        child.prune(rest);
        if (rest.is_empty() || (child.is_empty_collection() && !was_empty))
            && let Some(entries) = self.entries_mut()
        {
            entries.retain(|(name, _)| name != key);
        }
    }

    /// Adds to the list under `key`, which may be null or missing. `None` if it is something else.
    pub fn append(&mut self, key: &str, item: Self) -> Option<()> {
        match self.get_mut(key) {
            None => self.entries_mut()?.push((key.into(), Self::list([item]))),
            Some(list) if list.is_null() => list.data = Data::List(vec![item]),
            Some(list) => list.items_mut()?.push(item),
        }
        Some(())
    }

    /// How many values it holds, and how deep.
    pub(super) fn size(&self) -> (usize, usize) {
        let children = self.items().iter().chain(self.entries().iter().map(|(_, value)| value));
        let own = 1 + self.text().map_or(0, |text| text.len() / 64);
        children.map(Self::size).fold((own, 1), |(n, depth), (m, d)| (n + m, depth.max(d + 1)))
    }
}

/// Whether this is something other than text without quotes. Kubernetes reads YAML 1.1, in which
/// `no` and `1_000` are.
pub(super) fn is_bare(text: &str) -> bool {
    const WORDS: &[&str] = &["", "~", "null", "true", "false", "y", "n", "yes", "no", "on", "off"];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
        || (text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:".contains(c)))
}
