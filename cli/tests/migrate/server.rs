//! Just enough of an API server, on loopback, over a [`World`].

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use serde_json::{Value, json};

use crate::world::World;

/// Returns its URL.
pub fn start(world: Arc<Mutex<World>>) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let handler = move |method: Method, uri: Uri, body: String| async move {
        let (code, body) = match answer(&mut world.lock().unwrap(), &method, &uri, &body) {
            Ok(object) => (200, object),
            Err(code) => (code, failure(code)),
        };
        (StatusCode::from_u16(code).unwrap(), body.to_string())
    };
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        axum::serve(listener, Router::new().fallback(handler)).await.unwrap();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(serve));
    url
}

fn answer(world: &mut World, method: &Method, uri: &Uri, body: &str) -> Result<Value, u16> {
    let query = uri.query().unwrap_or_default().replace("%3D", "=").replace("%2F", "/");
    let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name));
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    if method != Method::GET {
        world.writes += 1;
        if let Some(code) = world.write_errors.pop() {
            return Err(code);
        }
    }
    match (method.as_str(), path.as_slice()) {
        ("GET", ["version"]) => Ok(json!({"gitVersion": "v1.34.3"})),
        ("GET", ["api", "v1", "nodes"])
            if parameter("continue=").is_some() && std::mem::take(&mut world.token_expires) =>
        {
            Err(410)
        }
        ("GET", ["api", "v1", "nodes"]) => {
            let matches = |node: &Value| match parameter("labelSelector=") {
                None => true,
                Some(selector) => match selector.split_once('=') {
                    Some((key, value)) => node["metadata"]["labels"][key] == value,
                    None => node["metadata"]["labels"].get(selector).is_some(),
                },
            };
            let nodes = world.hosts.values().map(|host| host.node.clone()).filter(matches);
            Ok(page(nodes.collect(), parameter("continue=")))
        }
        ("GET", ["api", "v1", "nodes", name]) => Ok(world.host(name).node.clone()),
        ("PATCH", ["api", "v1", "nodes", name]) => {
            patch(&mut world.host(name).node, body)?;
            world.node_changed(name);
            Ok(world.host(name).node.clone())
        }
        ("GET", ["api", "v1", "pods"]) => {
            let node = parameter("fieldSelector=spec.nodeName=").unwrap().split('%').next();
            Ok(page(world.host(node.unwrap()).pods(), parameter("continue=")))
        }
        ("DELETE", ["api", "v1", "namespaces", "vendor", "pods", name]) => {
            world.delete_plugin_pod(name);
            Ok(json!({"kind": "Status", "status": "Success"}))
        }
        ("GET", ["apis", "polydra.dev", "v1beta1", "acceleratornodes"]) => Ok(page(
            world.hosts.values().map(|host| host.report()).collect(),
            parameter("continue="),
        )),
        // The agent acts between one look and the next, so its status always lags.
        ("GET", ["apis", "polydra.dev", "v1beta1", "acceleratornodes", name]) => {
            let report = world.host(name).report();
            world.run_agent(name);
            Ok(report)
        }
        ("GET", ["apis", "apps", "v1", "daemonsets"]) => Ok(page(vec![world.set.clone()], None)),
        ("GET", ["apis", "apps", "v1", "namespaces", "vendor", "daemonsets", "plugin"]) => {
            Ok(world.set.clone())
        }
        ("PATCH", ["apis", "apps", "v1", "namespaces", "vendor", "daemonsets", "plugin"]) => {
            let mut set = world.set.clone();
            patch(&mut set, body)?;
            if !world.operator_reverts {
                world.set = set.clone();
            }
            Ok(set)
        }
        ("GET", ["apis", "resource.k8s.io", "v1"]) if world.has_dra => {
            let resources = json!([{"name": "resourceslices"}]);
            Ok(json!({"groupVersion": "resource.k8s.io/v1", "resources": resources}))
        }
        ("GET", ["apis", "resource.k8s.io", "v1", "deviceclasses"]) => Ok(page(Vec::new(), None)),
        _ => Err(404),
    }
}

/// One item at a time, so that a client that reads only the first page fails.
fn page(items: Vec<Value>, token: Option<&str>) -> Value {
    let at: usize = token.map_or(0, |token| token.parse().unwrap());
    let next = (at + 1 < items.len()).then(|| (at + 1).to_string());
    json!({"metadata": {"continue": next}, "items": Vec::from_iter(items.get(at))})
}

fn patch(object: &mut Value, body: &str) -> Result<(), u16> {
    let patch: Value = body.parse().unwrap();
    if patch["metadata"]["resourceVersion"] != object["metadata"]["resourceVersion"] {
        return Err(409);
    }
    merge(object, &patch);
    touch(object);
    Ok(())
}

pub fn touch(object: &mut Value) {
    let version = &mut object["metadata"]["resourceVersion"];
    *version = (version.as_str().unwrap().parse::<u32>().unwrap() + 1).to_string().into();
}

fn merge(object: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        *object = patch.clone();
        return;
    };
    if !object.is_object() {
        *object = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => drop(object.as_object_mut().unwrap().remove(name)),
            _ => merge(&mut object[name], value),
        }
    }
}

fn failure(code: u16) -> Value {
    let reason = if code == 404 { "NotFound" } else { "Other" };
    let message = format!("error {code}");
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}
