//! Which pools each slice or claim has a part in, so that its change recounts only those.

use std::collections::{HashMap, HashSet};

use kube::Resource;
use kube::runtime::watcher::Event;
use polydra_kubernetes::watch::name_key;

/// The index of one kind: of slices, or of claims.
#[derive(Default)]
pub struct Index {
    /// The names of each object's pools, by the object's key.
    pools: HashMap<String, Box<[String]>>,
    /// During a list, the keys that the list has yet to name.
    unlisted: HashSet<String>,
    /// Whether a list has ended, so that every object is known.
    pub is_listed: bool,
}

/// An object that has been added, changed or deleted.
pub struct Change<'a, K> {
    /// The object's `name`, or `namespace/name`.
    pub key: String,
    /// `None` if the object is gone.
    pub object: Option<&'a K>,
}

impl Index {
    /// The changes that an event reports. A list is applied object by object as it arrives, so that
    /// there are never two copies of the fleet. At its end, the objects that it lacks are gone.
    pub fn changes<'a, K: Resource>(&mut self, event: &'a Event<K>) -> Vec<Change<'a, K>> {
        match event {
            Event::Init => {
                self.unlisted = self.pools.keys().cloned().collect();
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let key = name_key(object);
                self.unlisted.remove(&key);
                vec![Change { key, object: Some(object) }]
            }
            Event::Delete(object) => vec![Change { key: name_key(object), object: None }],
            Event::InitDone => {
                self.is_listed = true;
                let gone = std::mem::take(&mut self.unlisted).into_iter();
                gone.map(|key| Change { key, object: None }).collect()
            }
        }
    }

    /// Whether the object has a part in any pool.
    pub fn has(&self, key: &str) -> bool {
        self.pools.contains_key(key)
    }

    /// Sets an object's pools. Returns each pool that the object was in or is in now, once.
    pub fn set(&mut self, key: &str, pools: impl Iterator<Item = String>) -> Vec<String> {
        let mut affected = Vec::from_iter(pools);
        affected.dedup();
        let before = match affected.is_empty() {
            true => self.pools.remove(key),
            false => self.pools.insert(key.to_owned(), affected.as_slice().into()),
        };
        affected.extend(before.into_iter().flatten());
        affected.sort_unstable();
        affected.dedup();
        affected
    }
}
