//! The two ways to reach the server: in process, and over loopback HTTP.

use std::convert::Infallible;
use std::path::Path;

use axum::Router;
use axum::body::Body;
use futures::FutureExt;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::sync::oneshot;

use super::server::ApiServer;

/// The server on a loopback port. It stops listening when this is dropped.
pub struct Listener {
    url: String,
    kubeconfig: NamedTempFile,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Listener {
    /// The server's address, such as `http://127.0.0.1:41234`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A kubeconfig file whose current context is this server.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }
}

impl ApiServer {
    /// A client with this default namespace, which calls the server with no socket between them,
    /// and so works under a paused clock. It must be made inside a Tokio runtime.
    pub fn client(&self, namespace: &str) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            server.clone().respond(request.map(Body::new)).map(Ok::<_, Infallible>)
        });
        kube::Client::new(service, namespace)
    }

    /// Serves over loopback HTTP from a thread of its own, so the test needs no runtime. The
    /// kubeconfig has this default namespace.
    #[must_use = "the server stops listening when the listener is dropped"]
    pub fn listen(&self, namespace: &str) -> Listener {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let config = json!({
            "current-context": "fake",
            "contexts": [{"name": "fake", "context": {"cluster": "fake", "namespace": namespace}}],
            "clusters": [{"name": "fake", "cluster": {"server": url}}],
        });
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();

        let server = self.clone();
        let router = Router::new().fallback(move |request| server.respond(request));
        let (stop, stopped) = oneshot::channel();
        let serve = async move {
            let socket = tokio::net::TcpListener::from_std(socket).unwrap();
            tokio::select! {
                outcome = axum::serve(socket, router).into_future() => outcome.unwrap(),
                _ = stopped => {}
            }
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(serve);
        });
        Listener { url, kubeconfig, _stop_on_drop: stop }
    }
}
