//! A request, with its path and body parsed.

use http::{HeaderMap, Method};
use serde_json::Value;

/// A request to the server. Each part of the path that it lacks is empty.
#[derive(Clone, Debug)]
pub struct Request {
    /// The HTTP method.
    pub method: Method,
    /// The whole path, without the query.
    pub path: String,
    /// The HTTP headers.
    pub headers: HeaderMap,
    /// The API group, such as `resource.k8s.io`. The core group is empty.
    pub group: String,
    /// The API version, such as `v1beta1`.
    pub version: String,
    /// The namespace.
    pub namespace: String,
    /// The resource's plural name, such as `pods`.
    pub resource: String,
    /// The object's name.
    pub name: String,
    /// All that follows the name, such as `status` or `proxy/metrics`.
    pub subresource: String,
    /// The body, or null if it is not JSON. A hook may edit it, as an admission plugin would.
    pub body: Value,
    /// The body as it was sent.
    pub bytes: Vec<u8>,
    query: Vec<(String, String)>,
}

impl Request {
    pub(super) fn new(head: http::request::Parts, bytes: Vec<u8>) -> Self {
        let segments = Vec::from_iter(head.uri.path().split('/').filter(|part| !part.is_empty()));
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => ("", "", &[][..]),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        Self {
            path: head.uri.path().into(),
            group: group.into(),
            version: version.into(),
            namespace: namespace.into(),
            resource: segment(0),
            name: segment(1),
            subresource: rest.get(2..).unwrap_or_default().join("/"),
            query: query.into_owned().collect(),
            body: serde_json::from_slice(&bytes).unwrap_or_default(),
            bytes,
            method: head.method,
            headers: head.headers,
        }
    }

    /// The decoded value of a query parameter, or `None` if it is absent or empty.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let (_, value) = self.query.iter().find(|(key, _)| key == name)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// The value of a header, if it was sent.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether it starts a watch.
    pub fn is_watch(&self) -> bool {
        self.parameter("watch").is_some()
    }

    /// Whether it reads one page of a collection. A watch is not a list.
    pub fn is_list(&self) -> bool {
        let is_collection = !self.resource.is_empty() && self.name.is_empty();
        is_collection && !self.is_write() && !self.is_watch()
    }

    /// Whether it creates, changes or deletes an object, even as a dry run.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    /// Whether it asks the server to store nothing.
    pub fn is_dry_run(&self) -> bool {
        self.parameter("dryRun").is_some() || self.body.get("dryRun").is_some_and(Value::is_array)
    }
}
