//! A watch that keeps only what its reader needs of each object.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;

use futures::StreamExt;
use kube::runtime::watcher::{self, DefaultBackoff, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

/// By UID, and `None` until the first list has ended.
pub type Mirror<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

/// Why a mirror may be out of date, from a failure of its watch until its next list has ended.
pub type Outage = watch::Receiver<Option<String>>;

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
    let (mirror, _, task) = mirror_with_outage(api, fields, reduce);
    (mirror, task)
}

/// Like [`mirror`], for a reader that must not take old objects for current ones.
pub fn mirror_with_outage<K, T, F>(
    api: Api<K>,
    fields: &str,
    reduce: F,
) -> (Mirror<T>, Outage, impl Future<Output = ()> + use<K, T, F>)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + PartialEq,
    F: Fn(K) -> Option<T>,
{
    let mut config = watcher::Config::default().any_semantic();
    config.field_selector = Some(fields.to_owned()).filter(|fields| !fields.is_empty());
    let ((sender, receiver), (failure, outage)) = (watch::channel(None), watch::channel(None));
    let task = async move {
        let (mut all, mut backoff) = (BTreeMap::new(), DefaultBackoff::default());
        // A watch that resumes gives no sign of it, so each failure is followed by a new list.
        loop {
            let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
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
                    Ok(Event::Delete(object)) => {
                        drop(all.remove(&object.uid().unwrap_or_default()));
                    }
                    Ok(Event::InitDone) => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot watch");
                        failure.send_replace(Some(error.to_string()));
                        break;
                    }
                }
                if is_whole {
                    if sender.borrow().as_ref() != Some(&all) {
                        sender.send_replace(Some(all.clone()));
                    }
                    failure.send_if_modified(|failure| failure.take().is_some());
                }
            }
            sleep(backoff.next().unwrap_or_default()).await;
        }
    };
    (receiver, outage, task)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use k8s_openapi::api::core::v1::Pod;
    use kube::Client;
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_outage_lasts_from_a_failed_watch_until_a_list_even_if_nothing_has_changed() {
        let (set_up, is_up) = watch::channel(true);
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let mut is_up = is_up.clone();
            async move {
                if request.uri().query().unwrap().contains("watch=true") {
                    is_up.wait_for(|is_up| !is_up).await.unwrap();
                }
                let pod = json!({"metadata": {"name": "pod", "uid": "uid"}});
                let (code, body) = match *is_up.borrow() {
                    true => (200, json!({"metadata": {"resourceVersion": "1"}, "items": [pod]})),
                    false => (500, json!({"kind": "Status", "code": 500, "message": "down"})),
                };
                let body = Body::from(body.to_string().into_bytes());
                Ok::<_, Infallible>(http::Response::builder().status(code).body(body).unwrap())
            }
        });
        let pods = Api::<Pod>::all(Client::new(server, "default"));
        let (mirror, outage, task) = mirror_with_outage(pods, "", |pod| pod.metadata.name);
        tokio::spawn(task);
        for is_up in [true, false, true] {
            set_up.send_replace(is_up);
            sleep(Duration::from_secs(120)).await;
            assert_eq!(outage.borrow().is_none(), is_up, "{:?}", *outage.borrow());
            assert_eq!(mirror.borrow().as_ref().unwrap()["uid"], "pod");
        }
    }
}
