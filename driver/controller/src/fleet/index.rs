//! Which pools each slice or claim has a part in.

use std::collections::{HashMap, HashSet};

use kube::Resource;
use kube::runtime::watcher::Event;

use crate::store::key;

#[derive(Default)]
pub struct Index {
    pools: HashMap<String, Box<[String]>>,
    /// During a list, the keys that it has yet to name.
    unlisted: HashSet<String>,
    pub is_listed: bool,
}

impl Index {
    /// Each key that the event tells of, and its object unless that is gone. A list changes things
    /// as it goes, so that there are never two copies of the fleet.
    pub fn changes<'a, K: Resource>(
        &mut self,
        event: &'a Event<K>,
    ) -> Vec<(String, Option<&'a K>)> {
        match event {
            Event::Init => {
                self.unlisted = self.pools.keys().cloned().collect();
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let key = key(object);
                self.unlisted.remove(&key);
                vec![(key, Some(object))]
            }
            Event::Delete(object) => vec![(key(object), None)],
            Event::InitDone => {
                self.is_listed = true;
                std::mem::take(&mut self.unlisted).into_iter().map(|key| (key, None)).collect()
            }
        }
    }

    /// Returns the pools that it was or now is in, each once.
    pub fn set(&mut self, key: &str, pools: impl Iterator<Item = String>) -> Vec<String> {
        let mut all = Vec::from_iter(pools);
        all.dedup();
        let before = match all.is_empty() {
            true => self.pools.remove(key),
            false => self.pools.insert(key.to_owned(), all.as_slice().into()),
        };
        all.extend(before.into_iter().flatten());
        all.sort_unstable();
        all.dedup();
        all
    }
}
