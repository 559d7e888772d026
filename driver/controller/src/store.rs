//! A watch that keeps what its readers need of each object, at a constant cost per event.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;

use futures::{Stream, StreamExt};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

const PAGE: u32 = 200;

/// By `name` or `namespace/name`, and `None` until the first list has ended. It changes only when
/// what is kept does. Never hold a borrow across an `await`.
pub type Store<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// The store, and the endless task that keeps it current. `reduce` may leave an object out.
pub fn store<K, T, F>(
    api: Api<K>,
    config: watcher::Config,
    reduce: F,
) -> (Store<T>, impl Future<Output = ()> + use<K, T, F>)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: PartialEq,
    F: Fn(K) -> Option<T>,
{
    let (sender, receiver) = watch::channel(None);
    (receiver, follow(events(api, config), sender, reduce))
}

/// An endless watch, which lists in small pages.
pub fn events<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher::watcher(api, config.page_size(PAGE)).default_backoff()
}

async fn follow<K: Resource, T: PartialEq>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    sender: watch::Sender<Option<BTreeMap<String, T>>>,
    reduce: impl Fn(K) -> Option<T>,
) {
    let set = |key: String, kept: Option<T>| {
        sender.send_if_modified(|all| {
            let Some(all) = all.as_mut().filter(|all| all.get(&key) != kept.as_ref()) else {
                return false;
            };
            match kept {
                Some(kept) => all.insert(key, kept),
                None => all.remove(&key),
            };
            true
        });
    };
    let (mut events, mut listed) = (pin!(events), BTreeMap::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                let key = key(&object);
                listed.extend(reduce(object).map(|kept| (key, kept)));
            }
            Ok(Event::InitDone) => drop(sender.send_replace(Some(std::mem::take(&mut listed)))),
            Ok(Event::Apply(object)) => set(key(&object), reduce(object)),
            Ok(Event::Delete(object)) => set(key(&object), None),
            Err(error) => tracing::warn!(%error, "cannot watch"),
        }
    }
}

pub fn key(object: &impl Resource) -> String {
    match object.namespace() {
        Some(namespace) => format!("{namespace}/{}", object.name_any()),
        None => object.name_any(),
    }
}
