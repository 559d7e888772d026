//! An API server on loopback that keeps what it is sent. It ignores selectors, and no watch of it
//! ever has an event.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use polydra_proto::wire::MEDIA_TYPE;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::claim_wire;

/// By plural and name.
type Objects = BTreeMap<(String, String), Value>;

pub struct Api {
    pub runtime: Runtime,
    pub kubeconfig: PathBuf,
    objects: Arc<Mutex<Objects>>,
}

impl Api {
    pub fn start(dir: &Path) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let config = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "clusters": [{"name": "mock", "cluster": {"server": server}}],
        });
        let api = Self { runtime, kubeconfig: dir.join("kubeconfig"), objects: Arc::default() };
        std::fs::write(&api.kubeconfig, config.to_string()).unwrap();
        let objects = api.objects.clone();
        let router = Router::new().fallback(async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            if uri.query().is_some_and(|query| query.contains("watch=true")) {
                std::future::pending::<()>().await;
            }
            if headers.get("accept").is_some_and(|accepted| accepted == MEDIA_TYPE) {
                let name = uri.path().trim_end_matches("/status").rsplit('/').next().unwrap();
                let mut objects = objects.lock().unwrap();
                let claim = objects.get_mut(&("resourceclaims".into(), name.into())).unwrap();
                if method == Method::PUT {
                    claim["status"]["devices"] = claim_wire::device_statuses(&body);
                }
                return (StatusCode::OK, claim_wire::encode(claim));
            }
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let missing =
                json!({"kind": "Status", "status": "Failure", "code": 404, "reason": "NotFound"});
            match answer(&method, &uri, body, &mut objects.lock().unwrap()) {
                Some(found) => (StatusCode::OK, found.to_string().into_bytes()),
                None => (StatusCode::NOT_FOUND, missing.to_string().into_bytes()),
            }
        });
        api.runtime.spawn(async { axum::serve(listener, router).await });
        api
    }

    pub fn put(&self, plural: &str, object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        self.objects.lock().unwrap().insert((plural.into(), name), object);
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        list(&self.objects.lock().unwrap(), plural)
    }
}

fn list(objects: &Objects, plural: &str) -> Vec<Value> {
    objects.iter().filter(|((own, _), _)| own == plural).map(|(_, object)| object.clone()).collect()
}

fn answer(method: &Method, uri: &Uri, mut body: Value, objects: &mut Objects) -> Option<Value> {
    let words = Vec::from_iter(uri.path().split('/').skip(1));
    let (plural, name) = match words.get(if words[0] == "api" { 2 } else { 3 }..)? {
        [] if uri.path() == "/apis/resource.k8s.io/v1" => {
            let slices = json!({"name": "resourceslices", "singularName": "", "namespaced": false, "kind": "ResourceSlice", "verbs": []});
            return Some(json!({"groupVersion": "resource.k8s.io/v1", "resources": [slices]}));
        }
        [] => return None,
        ["namespaces", _, plural, rest @ ..] | [plural, rest @ ..] => {
            (*plural, rest.first().copied())
        }
    };
    if (method, name) == (&Method::GET, None) {
        return Some(json!({"metadata": {"resourceVersion": "1"}, "items": list(objects, plural)}));
    }
    let name = name.or(body["metadata"]["name"].as_str());
    let key =
        (plural.to_owned(), name.map_or_else(|| format!("made-{}", objects.len()), str::to_owned));
    match *method {
        Method::GET => return objects.get(&key).cloned(),
        Method::DELETE => return objects.remove(&key),
        Method::PATCH if !body.is_object() => return objects.get(&key).cloned(),
        Method::PATCH => body = merged(objects.get(&key).cloned().unwrap_or_default(), body),
        _ => {}
    }
    body["metadata"]["name"] = key.1.as_str().into();
    body["metadata"]["resourceVersion"] = "1".into();
    if !uri.query().is_some_and(|query| query.contains("dryRun")) {
        objects.insert(key, body.clone());
    }
    Some(body)
}

fn merged(old: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    let mut fields = old.as_object().cloned().unwrap_or_default();
    for (key, value) in patch {
        let new = merged(fields.remove(&key).unwrap_or_default(), value);
        fields.extend((!new.is_null()).then_some((key, new)));
    }
    fields.into()
}
