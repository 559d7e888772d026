//! The watch cache, and the two ways in which it is fed.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::{Stream, StreamExt};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, DefaultBackoff, Event};
use kube::{Api, Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::sleep;

use super::watched::Watchable;

/// How many objects of a cluster-wide list are in memory at a time.
const CLUSTER_PAGE: u32 = 200;

/// The projection of each watched object, or `None` until the first list has ended. A later list
/// replaces the map only once it is complete. Never hold a borrow across an `await`.
pub type WatchCache<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// Why a cache may be out of date. It is `Some` from a failure of the watch until the next list has
/// ended.
pub type Outage = watch::Receiver<Option<String>>;

/// An endless watch for the controller. It lists in small pages, and resumes after a failure
/// without a new list if it can.
pub fn events<K: Watchable>(
    api: Api<K>,
    config: Config,
) -> impl Stream<Item = watcher::Result<Event<K>>> {
    watcher::watcher(api, config.page_size(CLUSTER_PAGE)).default_backoff()
}

/// An object's `name`, or `namespace/name` if it has a namespace.
pub fn name_key(object: &impl Resource) -> String {
    match object.namespace() {
        Some(namespace) => format!("{namespace}/{}", object.name_any()),
        None => object.name_any(),
    }
}

/// A cache for the controller, keyed by [`name_key`], and the endless future that feeds it from
/// [`events`]. `project` returns `None` to leave an object out.
pub fn cache_by_name<K: Watchable, T: PartialEq, F: Fn(K) -> Option<T>>(
    api: Api<K>,
    config: Config,
    project: F,
) -> (WatchCache<T>, impl Future<Output = ()> + use<K, T, F>) {
    let (mut writer, cache) = Writer::new();
    let follow = async move {
        let mut events = pin!(events(api, config));
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => writer.apply(event, |object| name_key(object), &project),
                Err(error) => tracing::warn!(%error, "cannot watch"),
            }
        }
    };
    (cache, follow)
}

/// A cache for an agent, keyed by UID, and the endless future that feeds it. `fields` is a field
/// selector, or empty. `project` returns `None` to leave an object out.
///
/// Every node has such watches, so they list from the API server's cache and never from etcd.
pub fn cache_by_uid<K: Watchable, T: PartialEq, F: Fn(K) -> Option<T>>(
    api: Api<K>,
    fields: &str,
    project: F,
) -> (WatchCache<T>, impl Future<Output = ()> + use<K, T, F>) {
    let (cache, _, follow) = cache_by_uid_with_outage(api, fields, project);
    (cache, follow)
}

/// Like [`cache_by_uid`], for a reader that must not take old objects for current ones.
pub fn cache_by_uid_with_outage<K: Watchable, T: PartialEq, F: Fn(K) -> Option<T>>(
    api: Api<K>,
    fields: &str,
    project: F,
) -> (WatchCache<T>, Outage, impl Future<Output = ()> + use<K, T, F>) {
    let mut config = Config::default().any_semantic();
    config.field_selector = Some(fields.to_owned()).filter(|fields| !fields.is_empty());
    let ((mut writer, cache), (failure, outage)) = (Writer::new(), watch::channel(None));
    let follow = async move {
        let mut backoff = DefaultBackoff::default();
        // A watch that resumes gives no sign of it, so each failure is followed by a new list.
        loop {
            let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
            while let Some(event) = events.next().await {
                let event = match event {
                    Ok(event) => event,
                    Err(error) => {
                        tracing::warn!(%error, "cannot watch");
                        failure.send_replace(Some(error.to_string()));
                        break;
                    }
                };
                let has_listed = matches!(event, Event::InitDone);
                writer.apply(event, |object| object.uid().unwrap_or_default(), &project);
                if has_listed {
                    failure.send_if_modified(|failure| failure.take().is_some());
                }
            }
            sleep(backoff.next().unwrap_or_default()).await;
        }
    };
    (cache, outage, follow)
}

/// Applies a watch's events to a cache, at a constant cost for each.
struct Writer<T> {
    sender: watch::Sender<Option<BTreeMap<String, T>>>,
    /// The objects of a list that has not ended yet.
    listed: BTreeMap<String, T>,
}

impl<T: PartialEq> Writer<T> {
    fn new() -> (Self, WatchCache<T>) {
        let (sender, cache) = watch::channel(None);
        (Self { sender, listed: BTreeMap::new() }, cache)
    }

    fn apply<K>(
        &mut self,
        event: Event<K>,
        key: impl Fn(&K) -> String,
        project: impl Fn(K) -> Option<T>,
    ) {
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => {
                let key = key(&object);
                self.listed.extend(project(object).map(|projection| (key, projection)));
            }
            Event::InitDone => {
                let listed = Some(std::mem::take(&mut self.listed));
                self.sender.send_if_modified(|cached| std::mem::replace(cached, listed) != *cached);
            }
            Event::Apply(object) => self.set(key(&object), project(object)),
            Event::Delete(object) => self.set(key(&object), None),
        }
    }

    fn set(&self, key: String, projection: Option<T>) {
        self.sender.send_if_modified(|cached| {
            let Some(cached) = cached else { return false };
            if cached.get(&key) == projection.as_ref() {
                return false;
            }
            match projection {
                Some(projection) => cached.insert(key, projection),
                None => cached.remove(&key),
            };
            true
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_wake_only_when_a_projection_changes_and_never_see_half_a_list() {
        let (mut writer, mut cache) = Writer::new();
        // An object is a key and a number. Its projection is the tens, and none for zero.
        for (event, wakes, expected) in [
            (Event::Init, false, None),
            (Event::InitApply(("a", 10)), false, None),
            (Event::InitDone, true, Some(vec![1])),
            (Event::Apply(("a", 11)), false, Some(vec![1])),
            (Event::Apply(("b", 20)), true, Some(vec![1, 2])),
            (Event::Apply(("a", 0)), true, Some(vec![2])),
            (Event::Init, false, Some(vec![2])),
            (Event::InitApply(("c", 30)), false, Some(vec![2])),
            (Event::InitDone, true, Some(vec![3])),
            (Event::Delete(("c", 30)), true, Some(vec![])),
        ] {
            let step = format!("{event:?}");
            let tens = |(_, number): (&str, u8)| (number > 0).then_some(number / 10);
            writer.apply(event, |(key, _)| key.to_string(), tens);
            assert_eq!(cache.has_changed().unwrap(), wakes, "{step}");
            let cached = cache.borrow_and_update().clone();
            assert_eq!(cached.map(|cached| cached.into_values().collect()), expected, "{step}");
        }
    }
}
