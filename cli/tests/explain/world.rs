//! Objects behind just enough of an API server, on loopback, and `polydra explain` against it.

use std::process::Command;

use axum::Router;
use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct World {
    /// Such as `1.34.3`.
    pub release: &'static str,
    /// Of `resource.k8s.io`.
    pub version: &'static str,
    /// Kinds, as plurals, that may not be listed across the cluster.
    pub forbidden: Vec<&'static str>,
    objects: Vec<(&'static str, Value)>,
}

impl World {
    pub fn new() -> Self {
        Self { release: "1.34.3", version: "v1", forbidden: Vec::new(), objects: Vec::new() }
    }

    /// `name` may start with a namespace. It replaces an object of that name.
    pub fn add(&mut self, plural: &'static str, name: &str, mut object: Value) -> &mut Self {
        let (namespace, name) = name.split_once('/').map_or((None, name), |n| (Some(n.0), n.1));
        object["metadata"]["name"] = name.into();
        object["metadata"]["uid"] = name.into();
        object["metadata"]["namespace"] = namespace.into();
        self.objects.retain(|own| own.0 != plural || own.1["metadata"]["name"] != name);
        self.objects.push((plural, object));
        self
    }

    pub fn on(&mut self, release: &'static str) -> &mut Self {
        self.release = release;
        self
    }

    pub fn edit(&mut self, plural: &str, name: &str) -> &mut Value {
        let mut all = self.objects.iter_mut();
        &mut all.find(|own| own.0 == plural && own.1["metadata"]["name"] == name).unwrap().1
    }

    /// Standard output, or on failure standard error.
    pub fn try_run(&self, args: &[&str]) -> Result<String, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let config = tempfile::NamedTempFile::new().unwrap();
        let cluster = json!({"server": format!("http://{}", listener.local_addr().unwrap())});
        let content = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "ml"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
        });
        std::fs::write(&config, content.to_string()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_polydra"));
        command.env_clear().env("KUBECONFIG", config.path()).arg("explain").args(args);
        let world = std::sync::Arc::new(self.clone());
        let handler = move |uri: Uri| async move {
            let failure = |code| json!({"status": "Failure", "message": "no", "code": code});
            let (code, body) = world.answer(&uri).map_or_else(|c| (c, failure(c)), |it| (200, it));
            (StatusCode::from_u16(code).unwrap(), body.to_string())
        };
        runtime.spawn(async { axum::serve(listener, Router::new().fallback(handler)).await });
        let output = runtime.block_on(runtime.spawn_blocking(move || command.output().unwrap()));
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// The report on the pod `job`.
    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.try_run(&["job", "-o=json"]).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, cause: &str, words: &str) -> Value {
        let report = self.report();
        let message = report["findings"][0]["message"].as_str().unwrap();
        assert!(report["cause"] == cause && message.contains(words), "{report:#}");
        report
    }

    /// `UPDATE_SNAPSHOTS=1` writes the file instead.
    #[track_caller]
    pub fn assert_snapshot(&self, args: &[&str], name: &str) {
        let path = format!("{}/tests/explain/snapshots/{name}", env!("CARGO_MANIFEST_DIR"));
        let text = self.try_run(args).unwrap();
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(&path).unwrap() == text, "{name} is now:\n{text}");
    }

    fn answer(&self, uri: &Uri) -> Result<Value, u16> {
        let path: Vec<_> = uri.path().split('/').skip(1).collect();
        let rest = match &path[..] {
            ["version"] => {
                let (full, minor) =
                    (format!("v{}-eks-1", self.release), self.release.split('.').nth(1));
                return Ok(json!({"major": "1", "minor": minor, "gitVersion": full}));
            }
            ["apis", "resource.k8s.io", version, ..] if *version != self.version => {
                return Err(404);
            }
            ["apis", _, _, rest @ ..] | ["api", _, rest @ ..] => rest,
            _ => return Err(404),
        };
        let all = |plural: &str, namespace: Option<&str>| -> Vec<&Value> {
            let of_kind = self.objects.iter().filter(|own| own.0 == plural).map(|own| &own.1);
            of_kind
                .filter(|own| namespace.is_none_or(|n| own["metadata"]["namespace"] == n))
                .collect()
        };
        let page = |items: Vec<&Value>| json!({"metadata": {}, "items": items});
        match rest {
            [] => {
                let kinds =
                    ["resourceslices", "devicetaintrules"].map(|name| json!({"name": name}));
                Ok(json!({"groupVersion": self.version, "resources": kinds}))
            }
            [plural] if self.forbidden.contains(plural) => Err(403),
            [plural] => Ok(page(all(plural, None))),
            [_, namespace, plural] => Ok(page(all(plural, Some(namespace)))),
            [_, namespace, plural, name] => {
                let mut all = all(plural, Some(namespace)).into_iter();
                all.find(|own| own["metadata"]["name"] == *name).cloned().ok_or(404)
            }
            _ => Err(404),
        }
    }
}
