//! The stored objects, the history of their changes, and what the cluster says about itself.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tokio::sync::watch;

/// Identifies an object. Lists are in this order, as a real server's are.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl Key {
    /// `name` is `NAME` or `NAMESPACE/NAME`.
    pub fn parse(resource: &str, name: &str) -> Self {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Self { resource: resource.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(resource: &str, object: &Value) -> Self {
        let text = |field| metadata(object, field).unwrap_or_default().to_owned();
        Self { resource: resource.into(), namespace: text("namespace"), name: text("name") }
    }
}

/// One write. An object that was created has no `before`, and one that was deleted no `after`.
pub struct Change {
    pub resource: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

pub struct Store {
    objects: BTreeMap<Key, Value>,
    /// Every write so far. The one at index `n` made the resource version `n + 1`.
    pub history: Vec<Change>,
    /// Wakes the watches after a write. Replacing it ends them.
    pub written: watch::Sender<()>,
    pub git_version: String,
    pub dra_versions: Vec<String>,
    /// The resources that discovery lists.
    pub discovered: BTreeSet<String>,
    /// The resources that the cluster lacks. Any other can be read and written.
    pub missing: BTreeSet<String>,
    pub page_size: usize,
}

impl Default for Store {
    fn default() -> Self {
        let dra = ["deviceclasses", "resourceclaims", "resourceclaimtemplates", "resourceslices"];
        // A client takes the resource version 0 to mean "any", so the history starts at 1.
        let start = Change { resource: String::new(), before: None, after: None };
        Self {
            objects: BTreeMap::new(),
            history: vec![start],
            written: watch::Sender::default(),
            git_version: "v1.34.3".into(),
            dra_versions: vec!["v1".into()],
            discovered: dra.map(String::from).into(),
            missing: BTreeSet::new(),
            page_size: usize::MAX,
        }
    }
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key)
    }

    pub fn all(&self, resource: &str) -> impl Iterator<Item = &Value> {
        let of_resource = self.objects.iter().filter(move |(key, _)| key.resource == resource);
        of_resource.map(|(_, object)| object)
    }

    /// Stores the object under a new resource version, unless it is stored already just so.
    pub fn put(&mut self, key: Key, mut object: Value) -> Value {
        if let Some(stored) = self.get(&key) {
            set_metadata(&mut object, "resourceVersion", metadata(stored, "resourceVersion"));
            if *stored == object {
                return object;
            }
        }
        let version = (self.history.len() + 1).to_string();
        set_metadata(&mut object, "resourceVersion", Some(&version));
        let before = self.objects.insert(key.clone(), object.clone());
        self.record(Change { resource: key.resource, before, after: Some(object.clone()) });
        object
    }

    pub fn remove(&mut self, key: Key) -> Option<Value> {
        let object = self.objects.remove(&key)?;
        self.record(Change { resource: key.resource, before: Some(object.clone()), after: None });
        Some(object)
    }

    fn record(&mut self, change: Change) {
        self.history.push(change);
        self.written.send_replace(());
    }
}

pub fn metadata<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object.get("metadata")?.get(field)?.as_str()
}

/// `None` removes the field.
pub fn set_metadata(object: &mut Value, field: &str, value: Option<&str>) {
    json_patch::merge(object, &json!({"metadata": {field: value}}));
}
