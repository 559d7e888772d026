//! An API server that keeps one Node, its pods and its AcceleratorNode, and fails on request.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::api::NODE;

#[derive(Clone, Default)]
pub struct Cluster(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub node: Value,
    pub pods: Vec<Value>,
    /// The reasons of the events.
    pub events: Vec<String>,
    /// The request that fails, by its method and the end of its path.
    pub failing: Option<(Method, &'static str)>,
    /// Whether it fails with an answer that is no Status, as from a broken proxy.
    pub garbles: bool,
    accelerator_node: Value,
}

impl Cluster {
    pub fn start(runtime: &Runtime, kubeconfig: &Path) -> Self {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let config = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "clusters": [{"name": "mock", "cluster": {"server": server}}],
        });
        std::fs::write(kubeconfig, config.to_string()).unwrap();
        let cluster = Self::default();
        let metadata = json!({"name": NODE, "uid": NODE, "resourceVersion": "1"});
        cluster.state().node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
        let served = cluster.clone();
        let router = Router::new().fallback(async move |method: Method, uri: Uri, body: String| {
            // Each watch ends after a moment, and the agent starts the next.
            let is_watch = uri.query().is_some_and(|query| query.contains("watch=true"));
            if is_watch {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            served.state().answer(&method, uri.path(), is_watch, &body)
        });
        runtime.spawn(async { axum::serve(listener, router).await });
        cluster
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn patch_node(&self, patch: &Value) {
        merge(&mut self.state().node, patch);
    }

    pub fn label(&self, key: &str, value: Value) {
        self.patch_node(&json!({"metadata": {"labels": {key: value}}}));
    }

    pub fn has_taint(&self, key: &str) -> bool {
        let taints = self.state().node["spec"]["taints"].clone();
        taints.as_array().into_iter().flatten().any(|taint| taint["key"] == key)
    }

    pub fn status(&self) -> Value {
        self.state().accelerator_node["status"].clone()
    }
}

impl State {
    fn answer(
        &mut self,
        method: &Method,
        path: &str,
        is_watch: bool,
        body: &str,
    ) -> (StatusCode, String) {
        let failure = |code: StatusCode, reason: &str| {
            let status = json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason});
            (code, status.to_string())
        };
        if self.failing.as_ref().is_some_and(|(verb, end)| verb == method && path.ends_with(end)) {
            return match self.garbles {
                true => (StatusCode::OK, "garbled".into()),
                false => failure(StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
            };
        }
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        let list = |items: &[Value]| json!({"metadata": {"resourceVersion": "1"}, "items": items});
        let found = match (method.as_str(), path) {
            ("GET", "/api/v1/nodes") if is_watch => {
                json!({"type": "MODIFIED", "object": self.node})
            }
            ("GET", _) if is_watch => return (StatusCode::OK, String::new()),
            ("GET", "/api/v1/nodes") => list(std::slice::from_ref(&self.node)),
            ("GET", "/api/v1/pods") => list(&self.pods),
            ("GET", "/apis/resource.k8s.io/v1") => {
                let slices = json!({"name": "resourceslices", "singularName": "", "namespaced": false, "kind": "ResourceSlice", "verbs": []});
                json!({"groupVersion": "resource.k8s.io/v1", "resources": [slices]})
            }
            ("GET" | "PATCH", "/api/v1/nodes/node") => {
                if body.is_object() {
                    merge(&mut self.node, &body);
                }
                self.node.clone()
            }
            ("POST" | "PUT", _) if path.contains("/acceleratornodes") => {
                self.accelerator_node = body.clone();
                body
            }
            ("POST", _) if path.ends_with("/events") => {
                self.events.push(body["reason"].as_str().unwrap().to_owned());
                body
            }
            ("GET", _) if path.ends_with('s') => list(&[]),
            ("GET", _) => return failure(StatusCode::NOT_FOUND, "NotFound"),
            _ => return failure(StatusCode::FORBIDDEN, "Forbidden"),
        };
        (StatusCode::OK, format!("{found}\n"))
    }
}

/// Applies a JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    for (key, value) in fields {
        merge(&mut target[key], value);
        if value.is_null() {
            target.as_object_mut().unwrap().remove(key);
        }
    }
}
