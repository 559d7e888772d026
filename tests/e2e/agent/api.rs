//! An API server with one Node and some claims. It lists nothing and takes no write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub const NODE: &str = "node";
const GROUP: &str = "/apis/resource.k8s.io/v1";

pub struct Api {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By path.
    claims: BTreeMap<String, Value>,
    failing_paths: BTreeSet<String>,
}

fn claim_path(name: &str) -> String {
    format!("{GROUP}/namespaces/default/resourceclaims/{name}")
}

impl Api {
    pub fn start(runtime: &Runtime) -> Self {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let api = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let state = api.state.clone();
        let router = Router::new().fallback(async move |method: Method, uri: Uri| {
            if uri.query().is_some_and(|query| query.contains("watch=true")) {
                std::future::pending::<()>().await;
            }
            let (code, body) = answer(&method, &uri, &state.lock().unwrap());
            (code, body.to_string())
        });
        runtime.spawn(async { axum::serve(listener, router).await });
        api
    }

    /// Its name is also its UID.
    pub fn allocate(&self, name: &str, devices: &[&str], settings: &Value) {
        let result = |device| json!({"request": "gpu", "driver": "polydra.dev", "pool": NODE, "device": device});
        let parameters = json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "settings": settings});
        let claim = json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {},
            "metadata": {"namespace": "default", "name": name, "uid": name},
            "status": {"allocation": {"devices": {
                "results": Vec::from_iter(devices.iter().map(result)),
                "config": [{"source": "FromClaim", "opaque": {"driver": "polydra.dev", "parameters": parameters}}],
            }}},
        });
        self.state.lock().unwrap().claims.insert(claim_path(name), claim);
    }

    /// Each pod's name is also its UID.
    pub fn reserve(&self, name: &str, pods: &[&str]) {
        let pods = pods.iter().map(|pod| json!({"resource": "pods", "name": pod, "uid": pod}));
        let mut state = self.state.lock().unwrap();
        state.claims.get_mut(&claim_path(name)).unwrap()["status"]["reservedFor"] = pods.collect();
    }

    /// Makes the claim's first result a share of its device's memory.
    pub fn share(&self, name: &str, id: &str) {
        let mut state = self.state.lock().unwrap();
        let claim = state.claims.get_mut(&claim_path(name)).unwrap();
        let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
        result["shareID"] = id.into();
        result["consumedCapacity"] = json!({"memory": "10Gi"});
    }

    pub fn fail_reads(&self, name: &str, fails: bool) {
        self.fail(claim_path(name), fails);
    }

    pub fn fail_lists(&self, fails: bool) {
        self.fail(format!("{GROUP}/resourceclaims"), fails);
    }

    fn fail(&self, path: String, fails: bool) {
        let paths = &mut self.state.lock().unwrap().failing_paths;
        if fails {
            paths.insert(path)
        } else {
            paths.remove(&path)
        };
    }
}

fn answer(method: &Method, uri: &Uri, state: &State) -> (StatusCode, Value) {
    let State { claims, failing_paths } = state;
    let failure = |code: StatusCode, reason| {
        (
            code,
            json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason}),
        )
    };
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "uid": NODE}});
    let list = |items: &[&Value]| json!({"metadata": {"resourceVersion": "1"}, "items": items});
    let slices = json!({"name": "resourceslices", "singularName": "", "namespaced": false, "kind": "ResourceSlice", "verbs": []});
    let found = match uri.path() {
        _ if method != Method::GET => return failure(StatusCode::FORBIDDEN, "Forbidden"),
        path if failing_paths.contains(path) => {
            return failure(StatusCode::INTERNAL_SERVER_ERROR, "InternalError");
        }
        GROUP => json!({"groupVersion": "resource.k8s.io/v1", "resources": [slices]}),
        "/api/v1/nodes" => list(&[&node]),
        path if path == format!("/api/v1/nodes/{NODE}") => node,
        path if claims.contains_key(path) => claims[path].clone(),
        path if path.ends_with('s') => list(&[]),
        _ => return failure(StatusCode::NOT_FOUND, "NotFound"),
    };
    (StatusCode::OK, found)
}
