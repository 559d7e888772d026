//! Blocking calls to the API server, which kubectl would make too dear.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::runtime::Runtime;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const CLASSES: &str = "/apis/polydra.dev/v1beta1/acceleratorclasses";
pub const RESOURCES: &str = "/apis/resource.k8s.io/v1";

pub struct Api {
    runtime: Runtime,
    client: kube::Client,
}

impl Api {
    pub fn connect() -> Result<Self> {
        let runtime = Runtime::new()?;
        let client = runtime.block_on(kube::Client::try_default())?;
        Ok(Self { runtime, client })
    }

    /// Returns null if there is no such object, or if it is to be created and exists already.
    fn call(&self, method: &str, path: &str, body: Vec<u8>) -> Result<Value> {
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", "application/json").body(body)?;
        let answer = self.runtime.block_on(async {
            tokio::time::timeout(Duration::from_secs(10), self.client.request(request)).await
        });
        match answer? {
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(Value::Null),
            answer => Ok(answer?),
        }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, Vec::new())
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.call("POST", path, serde_json::to_vec(object)?)
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        self.call("DELETE", path, Vec::new())
    }
}

/// The string at this JSON pointer, which is empty if there is none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn items(list: &Value) -> &[Value] {
    list.get("items").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
