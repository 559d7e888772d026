//! Streams the store's history to a watch.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::request::Request;
use super::selector::selects;
use super::store::{Change, Store, set_metadata};

/// The watch's events, one line of JSON each, until its timeout or until the test ends it.
pub fn events(store: Arc<Mutex<Store>>, request: Request) -> impl Stream<Item = String> {
    let number = |name| request.parameter(name).and_then(|text| text.parse::<usize>().ok());
    let timeout = Duration::from_secs(number("timeoutSeconds").unwrap_or(1800) as u64);
    let mut written = store.lock().unwrap().written.subscribe();
    written.mark_changed();
    let wakes = stream::unfold(written, async |mut written| {
        written.changed().await.ok().map(|()| ((), written))
    });
    let mut sent = number("resourceVersion").unwrap_or(0);
    let new_events = move |()| {
        let store = store.lock().unwrap();
        let unsent = store.history.iter().zip(1..).skip(sent);
        let events = unsent.filter_map(|(change, version)| event(&request, change, version));
        let lines = Vec::from_iter(events.map(|event| format!("{event}\n")));
        sent = store.history.len();
        stream::iter(lines)
    };
    wakes.flat_map(new_events).take_until(tokio::time::sleep(timeout))
}

/// An object that starts or stops passing the selectors is added or deleted, as the watch sees it.
fn event(request: &Request, change: &Change, version: usize) -> Option<Value> {
    let is_watched =
        |object: &&Value| change.resource == request.resource && selects(request, object);
    let before = change.before.as_ref().filter(is_watched);
    let (kind, mut object) = match (before, change.after.as_ref().filter(is_watched)) {
        (None, None) => return None,
        (None, Some(after)) => ("ADDED", after.clone()),
        (Some(_), Some(after)) => ("MODIFIED", after.clone()),
        (Some(before), None) => ("DELETED", before.clone()),
    };
    set_metadata(&mut object, "resourceVersion", Some(&version.to_string()));
    Some(json!({"type": kind, "object": object}))
}
