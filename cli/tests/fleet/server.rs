//! Just enough of an API server, on loopback: lists, selectors, pages, RBAC and dry runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};

/// Small, so that a client that reads only the first page fails.
const PAGE: usize = 3;

#[derive(Default)]
pub struct World {
    pub version: &'static str,
    /// Of `resource.k8s.io`; empty without DRA.
    pub dra: &'static str,
    /// By plural.
    pub objects: BTreeMap<&'static str, Vec<Value>>,
    /// For a user who may not do everything: all of the namespace `team`, and these plurals.
    pub allowed: Option<&'static [&'static str]>,
    /// A plural whose requests fail.
    pub broken: &'static str,
    /// The fields that a gate drops.
    pub dropped: &'static [&'static str],
    /// How many more requests for a later page of nodes find that their token has expired.
    pub expiries: AtomicUsize,
    /// By agent.
    pub telemetry: BTreeMap<&'static str, Value>,
}

/// Returns its URL.
pub fn start(world: World) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (url, world) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(world));
    let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
        let (code, body) = match world.answer(&method, &uri, &headers, &body) {
            Ok(object) => (200, object),
            Err(code) => (
                code,
                json!({"kind": "Status", "status": "Failure", "code": code, "message": format!("error {code} \x1b[2J")}),
            ),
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

impl World {
    pub fn all(&mut self, plural: &'static str) -> &mut Vec<Value> {
        self.objects.entry(plural).or_default()
    }

    fn expires(&self) -> bool {
        let one_less = |left: usize| left.checked_sub(1);
        self.expiries.fetch_update(Ordering::SeqCst, Ordering::SeqCst, one_less).is_ok()
    }

    fn answer(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &str,
    ) -> Result<Value, u16> {
        let codes = [("%3D", "="), ("%2F", "/"), ("%2C", ","), ("%21", "!")];
        let query =
            codes.iter().fold(uri.query().unwrap_or_default().to_owned(), |text, (code, sign)| {
                text.replace(code, sign)
            });
        let parameter =
            |name| query.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap_or_default();
        let path: Vec<_> = uri.path().split('/').skip(1).collect();
        let rest = match path.as_slice() {
            ["version"] => return Ok(json!({"gitVersion": self.version})),
            ["apis", "resource.k8s.io", version, ..] if *version != self.dra => return Err(404),
            ["apis", _, _] => {
                let kinds = self.objects.keys().chain(&["resourceslices"]);
                let kinds = Value::from_iter(kinds.map(|name| json!({"name": name})));
                return Ok(json!({"groupVersion": "", "resources": kinds}));
            }
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => return Err(404),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let is_named = |all: &[&str]| all.contains(&rest[0]) || all.contains(&namespace);
        if namespace != "team" && !self.allowed.is_none_or(is_named) {
            return Err(403);
        }
        match rest {
            [plural] if *plural == self.broken => Err(500),
            ["nodes"] if !parameter("continue=").is_empty() && self.expires() => Err(410),
            _ if method != Method::GET => {
                assert_eq!((method.as_str(), parameter("dryRun=")), ("POST", "All"));
                Ok(self
                    .dropped
                    .iter()
                    .fold(body.to_owned(), |text, field| text.replace(field, "gone"))
                    .parse()
                    .unwrap())
            }
            ["secrets", "polydra-telemetry"] => Ok(json!({"data": {"token": "b3Blbgo="}})),
            ["pods", agent, "proxy", "telemetry"]
                if headers.get("x-polydra-token").is_some_and(|own| own == "open") =>
            {
                self.telemetry.get(agent.strip_suffix(":8080").unwrap()).cloned().ok_or(503)
            }
            [plural] => {
                let items = self.objects.get(plural).ok_or(404_u16)?.iter().filter(|own| {
                    let field = |name: &str| own.pointer(&format!("/{}", name.replace('.', "/")));
                    (namespace.is_empty() || own["metadata"]["namespace"] == namespace)
                        && selects(parameter("fieldSelector="), field)
                        && selects(parameter("labelSelector="), |name| {
                            own["metadata"]["labels"].get(name)
                        })
                });
                let (items, at) =
                    (Vec::from_iter(items), parameter("continue=").parse().unwrap_or(0));
                let next = (at + PAGE < items.len()).then(|| (at + PAGE).to_string());
                Ok(
                    json!({"metadata": {"continue": next}, "items": Vec::from_iter(items.iter().skip(at).take(PAGE))}),
                )
            }
            _ => Err(403),
        }
    }
}

fn selects<'a>(selector: &str, read: impl Fn(&str) -> Option<&'a Value>) -> bool {
    selector.split(',').filter_map(|term| term.split_once('=')).all(|(name, wanted)| {
        let own = read(name.trim_end_matches('!')).and_then(Value::as_str).unwrap_or_default();
        (own == wanted) != name.ends_with('!')
    })
}
