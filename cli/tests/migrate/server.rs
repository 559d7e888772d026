//! Serves a [`World`] through the fake API server, and lets the world react to each request.

use std::sync::{Arc, Mutex};

use polydra_test_support::{ApiServer, Method, Reply, Request};
use serde_json::Value;

use crate::world::World;

pub fn serving(world: Arc<Mutex<World>>) -> ApiServer {
    let server = ApiServer::new();
    // With one object on a page, a client that reads only the first page fails.
    server.set_page_size(1);
    let handle = server.clone();
    server.hook(move |request| {
        let answer = answer(&handle, &mut world.lock().unwrap(), request);
        Some(answer.map_or_else(|failure| failure, Reply::ok))
    });
    server
}

fn answer(server: &ApiServer, world: &mut World, request: &Request) -> Result<Value, Reply> {
    if request.is_write() {
        world.writes += 1;
        if let Some(code) = world.write_errors.pop() {
            return Err(Reply::error(code));
        }
    }
    let is_later_page = request.resource == "nodes" && request.parameter("continue").is_some();
    if is_later_page && std::mem::take(&mut world.token_expires) {
        return Err(Reply::error(410));
    }
    store(server, world);
    let object = server.execute(request)?;
    let name = request.name.as_str();
    match (&request.method, request.resource.as_str()) {
        (&Method::PATCH, "nodes") => {
            world.host(name).node = without_version(&object);
            world.node_changed(name);
        }
        (&Method::PATCH, "daemonsets") if !world.operator_reverts => {
            world.set = without_version(&object);
            world.set_changes += 1;
        }
        (&Method::DELETE, "pods") => world.delete_plugin_pod(name),
        // The agent acts between one read and the next, so its status always lags.
        (&Method::GET, "acceleratornodes") if !name.is_empty() => world.run_agent(name),
        _ => {}
    }
    Ok(object)
}

/// Makes the server's objects those of the world. One that has changed gets a new version.
fn store(server: &ApiServer, world: &World) {
    server.set_dra_versions(if world.has_dra { &["v1"] } else { &[] });
    server.insert("daemonsets", world.set.clone());
    for pod in server.list("pods") {
        let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str());
        server.remove("pods", &format!("{}/{}", namespace.unwrap(), name.unwrap()));
    }
    for (name, host) in &world.hosts {
        server.insert("nodes", host.node.clone());
        server.insert("acceleratornodes", host.report());
        for mut pod in host.pods() {
            pod["spec"]["nodeName"] = name.as_str().into();
            server.insert("pods", pod);
        }
    }
}

fn without_version(object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    object
}
