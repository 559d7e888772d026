//! A cluster whose API server is a function, for tests.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cluster::Cluster;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: http::Method,
    pub uri: http::Uri,
    pub body: Value,
}

impl Call {
    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.uri.path().rsplit('/').next().unwrap()
    }

    pub fn is_dry_run(&self) -> bool {
        self.uri.query().is_some_and(|query| query.contains("dryRun=All"))
    }
}

/// Those that the server has had.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<Call>>>);

impl Calls {
    pub fn take(&self) -> Vec<Call> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// `answer` gives the HTTP status, and the body of a success.
pub fn cluster(answer: impl Fn(&Call) -> (u16, Value) + Send + Sync + 'static) -> (Cluster, Calls) {
    let (answer, calls) = (Arc::new(answer), Calls::default());
    let log = calls.clone();
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (answer, log) = (answer.clone(), log.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await.unwrap());
            let call = Call { method: head.method, uri: head.uri, body: body.unwrap_or_default() };
            let (code, mut body) = answer(&call);
            if code >= 400 {
                let reason = if code == 404 { "NotFound" } else { "" };
                body = json!({"status": "Failure", "code": code, "reason": reason});
            }
            log.0.lock().unwrap().push(call);
            let body = kube::client::Body::from(body.to_string().into_bytes());
            http::Response::builder().status(code).body(body)
        }
    });
    let cluster = Cluster {
        client: kube::Client::new(server, "polydra"),
        version: "v1",
        classes: watch::channel(None).1,
        fleet: watch::Sender::default(),
    };
    (cluster, calls)
}
