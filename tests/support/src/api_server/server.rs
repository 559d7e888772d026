//! The test's handle on the server: its objects, its hooks and its log.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use futures::StreamExt;
use serde_json::Value;

use super::reply::Reply;
use super::request::Request;
use super::store::{Key, Store};
use super::{verbs, watch};

type Hook = Box<dyn FnMut(&mut Request) -> Option<Reply> + Send>;

/// Names a hook, for [`ApiServer::remove_hook`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HookId(usize);

#[derive(Default)]
struct Hooks {
    active: BTreeMap<HookId, Hook>,
    ever_added: usize,
}

/// A fake API server. Clones are handles on the same server.
///
/// It starts with no objects, as Kubernetes 1.34.3 with `resource.k8s.io/v1`. A `resource` is a
/// plural name such as `pods`, and a `name` is `NAME` or `NAMESPACE/NAME`.
#[derive(Clone, Default)]
pub struct ApiServer {
    store: Arc<Mutex<Store>>,
    hooks: Arc<Mutex<Hooks>>,
    log: Arc<Mutex<Vec<Request>>>,
}

impl ApiServer {
    /// A server with no objects. It is reached through [`client`](Self::client) or
    /// [`listen`](Self::listen).
    pub fn new() -> Self {
        Self::default()
    }

    /// A second server for the same objects, with hooks and a log of its own. A test can then
    /// treat two clients differently.
    pub fn replica(&self) -> Self {
        Self { store: self.store.clone(), ..Self::default() }
    }

    /// Sets the `gitVersion` that `/version` reports, such as `v1.33.4-eks-1`.
    pub fn set_git_version(&self, git_version: &str) {
        self.store().git_version = git_version.into();
    }

    /// Sets the versions of `resource.k8s.io` that are served. A cluster without DRA has none.
    pub fn set_dra_versions(&self, versions: &[&str]) {
        self.store().dra_versions = versions.iter().copied().map(String::from).collect();
    }

    /// Lists a resource in discovery, or else takes it out and answers its requests with 404.
    /// Without this, discovery lists DRA's four main resources and any that a test has inserted.
    pub fn set_served(&self, resource: &str, is_served: bool) {
        let mut store = self.store();
        store.discovered.insert(resource.into());
        if is_served {
            store.missing.remove(resource);
        } else {
            store.missing.insert(resource.into());
        }
    }

    /// Cuts every list into pages of at most this many objects, whatever limit the client asks for.
    pub fn set_page_size(&self, objects: usize) {
        self.store().page_size = objects;
    }

    /// Stores an object, or replaces the one of its name. Only its resource version is filled in.
    pub fn insert(&self, resource: &str, object: Value) {
        let mut store = self.store();
        store.discovered.insert(resource.into());
        store.put(Key::of(resource, &object), object);
    }

    /// The stored object, if there is one.
    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        self.store().get(&Key::parse(resource, name)).cloned()
    }

    /// Every stored object of a resource, by namespace and name.
    pub fn list(&self, resource: &str) -> Vec<Value> {
        self.store().all(resource).cloned().collect()
    }

    /// Changes a stored object in one step, and panics if there is none. `change` must not call
    /// the server.
    #[track_caller]
    pub fn edit(&self, resource: &str, name: &str, change: impl FnOnce(&mut Value)) {
        let (mut store, key) = (self.store(), Key::parse(resource, name));
        let Some(mut object) = store.get(&key).cloned() else { panic!("no {resource} {name}") };
        change(&mut object);
        store.put(key, object);
    }

    /// Applies a JSON merge patch to a stored object, and panics if there is none.
    #[track_caller]
    pub fn merge(&self, resource: &str, name: &str, patch: &Value) {
        self.edit(resource, name, |object| json_patch::merge(object, patch));
    }

    /// Deletes an object and returns it, if there was one.
    pub fn remove(&self, resource: &str, name: &str) -> Option<Value> {
        self.store().remove(Key::parse(resource, name))
    }

    /// Closes the open watches, so that their clients' next requests meet the hooks.
    pub fn end_watches(&self) {
        self.store().written = Default::default();
    }

    /// Lets `hook` see each request before the stored objects do. `None` passes the request on,
    /// with any edits. The newest hook is asked first.
    ///
    /// A hook may call the server through a clone, but must not add or remove hooks.
    pub fn hook(&self, hook: impl FnMut(&mut Request) -> Option<Reply> + Send + 'static) -> HookId {
        let mut hooks = self.hooks.lock().unwrap();
        hooks.ever_added += 1;
        let id = HookId(hooks.ever_added);
        hooks.active.insert(id, Box::new(hook));
        id
    }

    /// Adds a hook that fails the matching requests with this HTTP status.
    pub fn fail(&self, code: u16, matches: impl Fn(&Request) -> bool + Send + 'static) -> HookId {
        self.hook(move |request| matches(request).then(|| Reply::error(code)))
    }

    /// Removes a hook. A request that it has left hanging stays so.
    pub fn remove_hook(&self, id: HookId) {
        self.hooks.lock().unwrap().active.remove(&id);
    }

    /// Carries out a request that is not a watch, past the hooks and the log. A hook uses this to
    /// act after a request, or to change the answer. The error is the failure to reply with.
    pub fn execute(&self, request: &Request) -> Result<Value, Reply> {
        verbs::answer(&mut self.store(), request)
    }

    /// The requests so far, as they arrived, including those that a hook answered.
    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().clone()
    }

    /// Returns the requests so far, and empties the log.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    fn ask_hooks(&self, request: &mut Request) -> Option<Reply> {
        self.hooks.lock().unwrap().active.values_mut().rev().find_map(|hook| hook(request))
    }

    pub(super) async fn respond(self, request: http::Request<Body>) -> http::Response<Body> {
        let (head, body) = request.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let mut request = Request::new(head, bytes.into());
        self.log.lock().unwrap().push(request.clone());
        let mut reply = self.ask_hooks(&mut request);
        let (code, body) = loop {
            match reply.take() {
                Some(Reply::Json(code, body)) => break (code, Body::from(body.to_string())),
                Some(Reply::Bytes(code, body)) => break (code, Body::from(body)),
                Some(Reply::Delay(delay)) => tokio::time::sleep(delay).await,
                Some(Reply::Hang) => std::future::pending().await,
                None if request.is_watch() && verbs::is_served(&self.store(), &request) => {
                    let events = watch::events(self.store.clone(), request);
                    break (200, Body::from_stream(events.map(Ok::<_, Infallible>)));
                }
                None => reply = Some(self.execute(&request).map_or_else(|error| error, Reply::ok)),
            }
        };
        http::Response::builder().status(code).body(body).unwrap()
    }
}
