//! The API server, by URL path and plain JSON.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::{Method, Request};
use kube::{Client, Config};
use polydra_test_support::Wait;
use serde_json::Value;

pub const DRA: &str = "/apis/resource.k8s.io/v1";
pub const OURS: &str = "/apis/polydra.dev/v1beta1";
pub const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
pub const PODS: &str = "/api/v1/namespaces/default/pods";

const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Api(Client);

impl Api {
    pub async fn of_cluster() -> Result<Self> {
        Ok(Self(Client::try_default().await?))
    }

    /// The control plane's etcd, whose gateway speaks JSON too.
    pub fn of_etcd() -> Result<Self> {
        Ok(Self(Config::new("http://127.0.0.1:2379".parse()?).try_into()?))
    }

    async fn text(&self, method: Method, path: &str, body: Option<&Value>) -> Result<String> {
        let kind = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let request = Request::builder().method(&method).uri(path);
        let request = request.header("content-type", format!("application/{kind}"));
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        self.0.request_text(request.body(body)?).await.with_context(|| format!("{method} {path}"))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(Method::GET, path, None).await?)?)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn count(&self, path: &str) -> Result<usize> {
        let page = self.get(&format!("{path}?limit=1")).await?;
        let rest = page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0);
        Ok(items(&page["items"]).len() + rest as usize)
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<()> {
        self.text(Method::POST, path, Some(&body)).await.map(drop)
    }

    pub async fn patch(&self, path: &str, body: Value) -> Result<()> {
        self.text(Method::PATCH, path, Some(&body)).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.text(Method::DELETE, &format!("{path}?gracePeriodSeconds=0"), None).await.map(drop)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        self.text(Method::GET, "/metrics", None).await.map(Metrics)
    }
}

pub struct Metrics(String);

impl Metrics {
    /// The sum of the series that have all these labels, each as `name="value"`.
    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} ")?;
            let has = |label: &&str| series.split(',').any(|pair| pair == *label);
            labels.iter().all(has).then(|| value.parse::<f64>().ok())?
        };
        self.0.lines().filter_map(value).fold(0.0, |sum, value| sum + value)
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Checks the condition at this interval, in milliseconds, until it holds. A failure counts as "not
/// yet".
pub async fn until(what: &str, every: u64, holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let wait = Wait::up_to(TIMEOUT).every(Duration::from_millis(every));
    let outcome = wait.poll_async(holds, |answer| matches!(answer, Ok(true))).await;
    outcome.map(drop).map_err(|last| anyhow!("timed out waiting for {what}: {last:?}"))
}
