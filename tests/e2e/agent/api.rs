//! An API server with one Node and some claims. It lists nothing and takes no write.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub const NODE: &str = "node";
const GROUP: &str = "/apis/resource.k8s.io/v1";

pub struct Api {
    pub url: String,
    claims: Arc<Mutex<BTreeMap<String, Value>>>,
}

impl Api {
    pub fn start(runtime: &Runtime) -> Self {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let api = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            claims: Arc::default(),
        };
        let claims = api.claims.clone();
        let router = Router::new().fallback(async move |method: Method, uri: Uri| {
            if uri.query().is_some_and(|query| query.contains("watch=true")) {
                std::future::pending::<()>().await;
            }
            let (code, body) = answer(&method, &uri, &claims.lock().unwrap());
            (code, body.to_string())
        });
        runtime.spawn(async { axum::serve(listener, router).await });
        api
    }

    /// Its name is also its UID.
    pub fn allocate(&self, name: &str, device: &str, settings: &Value) {
        let parameters = json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "settings": settings});
        let claim = json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {},
            "metadata": {"namespace": "default", "name": name, "uid": name},
            "status": {"allocation": {"devices": {
                "results": [{"request": "gpu", "driver": "polydra.dev", "pool": NODE, "device": device}],
                "config": [{"source": "FromClaim", "opaque": {"driver": "polydra.dev", "parameters": parameters}}],
            }}},
        });
        let path = format!("{GROUP}/namespaces/default/resourceclaims/{name}");
        self.claims.lock().unwrap().insert(path, claim);
    }
}

fn answer(method: &Method, uri: &Uri, claims: &BTreeMap<String, Value>) -> (StatusCode, Value) {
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
        GROUP => json!({"groupVersion": "resource.k8s.io/v1", "resources": [slices]}),
        "/api/v1/nodes" => list(&[&node]),
        path if path == format!("/api/v1/nodes/{NODE}") => node,
        path if claims.contains_key(path) => claims[path].clone(),
        path if path.ends_with('s') => list(&[]),
        _ => return failure(StatusCode::NOT_FOUND, "NotFound"),
    };
    (StatusCode::OK, found)
}
