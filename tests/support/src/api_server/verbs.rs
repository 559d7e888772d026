//! Answers every request but a watch from the stored objects.

use http::Method;
use serde_json::{Value, json};

use super::reply::Reply;
use super::request::Request;
use super::selector::selects;
use super::store::{Key, Store, metadata, set_metadata};

pub fn answer(store: &mut Store, request: &Request) -> Result<Value, Reply> {
    if request.path.trim_end_matches('/') == "/version" {
        return Ok(version(&store.git_version));
    }
    if !is_served(store, request) {
        return Err(Reply::error(404));
    }
    let key = Key {
        resource: request.resource.clone(),
        namespace: request.namespace.clone(),
        name: request.name.clone(),
    };
    match request.method {
        Method::GET if request.resource.is_empty() => Ok(discovery(store, request)),
        Method::GET if request.name.is_empty() => Ok(list(store, request)),
        Method::GET => stored(store, &key),
        Method::POST => create(store, request),
        Method::PUT => update(store, request, key, request.body.clone()),
        Method::PATCH => patch(store, request, key),
        Method::DELETE => delete(store, request, key),
        _ => Err(Reply::error(405)),
    }
}

pub fn is_served(store: &Store, request: &Request) -> bool {
    let has_version = match request.group.as_str() {
        "resource.k8s.io" => store.dra_versions.contains(&request.version),
        _ => !request.version.is_empty(),
    };
    has_version
        && !store.missing.contains(&request.resource)
        && matches!(request.subresource.as_str(), "" | "status")
}

fn version(git_version: &str) -> Value {
    json!({
        "major": "1", "minor": git_version.split('.').nth(1), "gitVersion": git_version,
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "",
        "platform": "",
    })
}

fn discovery(store: &Store, request: &Request) -> Value {
    let resources = store.discovered.difference(&store.missing).map(|name| {
        json!({"name": name, "singularName": "", "namespaced": false, "kind": "", "verbs": []})
    });
    let group_version = format!("{}/{}", request.group, request.version);
    json!({
        "groupVersion": group_version.trim_start_matches('/'),
        "resources": Value::from_iter(resources),
    })
}

/// The continue token is the number of objects on the earlier pages.
fn list(store: &Store, request: &Request) -> Value {
    let number = |name| request.parameter(name).and_then(|text| text.parse::<usize>().ok());
    let skipped = number("continue").unwrap_or(0);
    let limit = number("limit").unwrap_or(usize::MAX).min(store.page_size);
    let selected = store.all(&request.resource).filter(|object| selects(request, object));
    let mut rest = selected.skip(skipped);
    let items = Vec::from_iter(rest.by_ref().take(limit));
    let token = rest.next().map(|_| (skipped + items.len()).to_string());
    let mut page = json!({"metadata": {}, "items": items});
    set_metadata(&mut page, "resourceVersion", Some(&store.history.len().to_string()));
    set_metadata(&mut page, "continue", token.as_deref());
    page
}

fn stored(store: &Store, key: &Key) -> Result<Value, Reply> {
    store.get(key).cloned().ok_or_else(|| Reply::error(404))
}

fn create(store: &mut Store, request: &Request) -> Result<Value, Reply> {
    let mut object = request.body.clone();
    let serial = store.history.len();
    let generated = metadata(&object, "generateName").map(|prefix| format!("{prefix}{serial:05}"));
    let name = metadata(&object, "name").map(String::from).or(generated);
    set_metadata(&mut object, "name", Some(&name.ok_or_else(|| Reply::error(422))?));
    set_metadata(&mut object, "uid", Some(&format!("00000000-0000-4000-8000-{serial:012}")));
    if !request.namespace.is_empty() {
        set_metadata(&mut object, "namespace", Some(&request.namespace));
    }
    let key = Key::of(&request.resource, &object);
    if store.get(&key).is_some() {
        return Err(Reply::failure(409, "AlreadyExists", "error 409"));
    }
    Ok(if request.is_dry_run() { object } else { store.put(key, object) })
}

fn update(store: &mut Store, request: &Request, key: Key, mut new: Value) -> Result<Value, Reply> {
    let old = stored(store, &key)?;
    check_preconditions(&old, new.get("metadata"))?;
    if request.subresource == "status" {
        let status = new.get("status").cloned().unwrap_or_default();
        new = old.clone();
        new.as_object_mut().unwrap().insert("status".into(), status);
    }
    for field in ["name", "namespace", "uid"] {
        set_metadata(&mut new, field, metadata(&old, field));
    }
    Ok(if request.is_dry_run() { new } else { store.put(key, new) })
}

/// Server-side apply and strategic merge are both treated as a JSON merge patch.
fn patch(store: &mut Store, request: &Request, key: Key) -> Result<Value, Reply> {
    let is_apply = request.header("content-type").is_some_and(|media| media.contains("apply"));
    if is_apply && store.get(&key).is_none() {
        return create(store, request);
    }
    let mut object = stored(store, &key)?;
    if request.body.is_array() {
        let operations: json_patch::Patch =
            serde_json::from_value(request.body.clone()).map_err(|_| Reply::error(400))?;
        json_patch::patch(&mut object, &operations).map_err(|_| Reply::error(422))?;
    } else {
        json_patch::merge(&mut object, &request.body);
    }
    update(store, request, key, object)
}

fn delete(store: &mut Store, request: &Request, key: Key) -> Result<Value, Reply> {
    let object = stored(store, &key)?;
    check_preconditions(&object, request.body.get("preconditions"))?;
    if !request.is_dry_run() {
        store.remove(key);
    }
    Ok(object)
}

/// A write that names a UID or a resource version conflicts unless the stored object has it.
fn check_preconditions(object: &Value, expected: Option<&Value>) -> Result<(), Reply> {
    let holds = |field| {
        let expected = expected.and_then(|expected| expected.get(field)?.as_str());
        expected.is_none() || expected == metadata(object, field)
    };
    if holds("uid") && holds("resourceVersion") { Ok(()) } else { Err(Reply::error(409)) }
}
