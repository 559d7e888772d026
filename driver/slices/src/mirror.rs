//! A watch that keeps only what its reader needs of each object.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

/// By UID, and `None` until the first list has ended.
pub type Mirror<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// The mirror, and the endless task that keeps it current. `reduce` may leave an object out.
pub fn mirror<K, T, F>(
    api: Api<K>,
    fields: &str,
    reduce: F,
) -> (Mirror<T>, impl Future<Output = ()> + use<K, T, F>)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + PartialEq,
    F: Fn(K) -> Option<T>,
{
    let mut config = watcher::Config::default().any_semantic();
    config.field_selector = Some(fields.to_owned()).filter(|fields| !fields.is_empty());
    let (sender, receiver) = watch::channel(None);
    let task = async move {
        let mut events = pin!(watcher::watcher(api, config).default_backoff());
        let mut all = BTreeMap::new();
        while let Some(event) = events.next().await {
            let is_whole =
                matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_)));
            match event {
                Ok(Event::Init) => all.clear(),
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let uid = object.uid().unwrap_or_default();
                    all.remove(&uid);
                    all.extend(reduce(object).map(|kept| (uid, kept)));
                }
                Ok(Event::Delete(object)) => drop(all.remove(&object.uid().unwrap_or_default())),
                Ok(Event::InitDone) => {}
                Err(error) => tracing::warn!(%error, "cannot watch"),
            }
            if is_whole && sender.borrow().as_ref() != Some(&all) {
                sender.send_replace(Some(all.clone()));
            }
        }
    };
    (receiver, task)
}
