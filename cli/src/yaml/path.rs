//! Reads and changes what lies deep in a value. A step of a path is a key, or a list's index.

use super::diagnostic::Diagnostic;
use super::value::{Data, Value};

impl Value {
    pub fn at(&self, path: &[impl AsRef<str>]) -> Option<&Self> {
        path.iter().try_fold(self, |value, step| match &value.data {
            Data::List(items) => items.get(step.as_ref().parse::<usize>().ok()?),
            _ => value.get(step.as_ref()),
        })
    }

    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        self.at(path)?.text()
    }

    /// What `path` leads to. A missing value is added as null, with the mappings around it.
    pub fn make(&mut self, path: &[impl AsRef<str>]) -> Result<&mut Self, Diagnostic> {
        path.iter().try_fold(self, |value, step| {
            let (step, offset) = (step.as_ref(), value.offset);
            if value.is_null() {
                value.data = Data::Map(Vec::new());
            }
            let found = match &mut value.data {
                Data::List(items) => {
                    step.parse().ok().and_then(|index: usize| items.get_mut(index))
                }
                Data::Map(entries) => {
                    if entries.iter().all(|(key, _)| key != step) {
                        entries.push((step.into(), Data::Bare(String::new()).into()));
                    }
                    entries.iter_mut().find(|(key, _)| key == step).map(|(_, value)| value)
                }
                _ => None,
            };
            found.ok_or_else(|| Diagnostic::at(offset, format!("expected a mapping around {step}")))
        })
    }

    pub fn set(&mut self, path: &[&str], value: impl Into<Self>) -> Result<(), Diagnostic> {
        self.make(path)?.data = value.into().data;
        Ok(())
    }

    /// Adds to the list that `path` leads to, which may be null or missing.
    pub fn push(&mut self, path: &[&str], item: Self) -> Result<(), Diagnostic> {
        let list = self.make(path)?;
        if list.is_null() {
            list.data = Data::List(Vec::new());
        }
        let offset = list.offset;
        let error = || Diagnostic::at(offset, format!("expected {} to be a list", path.join(".")));
        list.items_mut().ok_or_else(error)?.push(item);
        Ok(())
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
}
