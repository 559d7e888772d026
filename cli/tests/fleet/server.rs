//! A staged cluster on the fake API server, with its RBAC, its gates and its agents' telemetry.

use std::collections::BTreeMap;

use polydra_test_support::{ApiServer, Listener, Reply, Request};
use serde_json::{Value, json};

/// Small, so that a client that reads only the first page fails.
const PAGE_SIZE: usize = 3;

#[derive(Default)]
pub struct World {
    /// The API server's version, such as `v1.34.3`.
    pub version: &'static str,
    /// The version of `resource.k8s.io` that is served, or empty without DRA.
    pub dra: &'static str,
    /// The objects by plural.
    pub objects: BTreeMap<&'static str, Vec<Value>>,
    /// `None` for an admin. Any other user may use the namespace `team`, and these plurals and
    /// namespaces.
    pub allowed: Option<&'static [&'static str]>,
    /// A plural whose requests fail.
    pub broken: &'static str,
    /// The fields that the server drops, since their gates are off.
    pub dropped: &'static [&'static str],
    /// How many requests for a later page of nodes find that their token has expired.
    pub expiries: usize,
    /// What each agent's pod answers on `/telemetry`.
    pub telemetry: BTreeMap<&'static str, Value>,
}

pub fn start(mut world: World) -> Listener {
    let server = ApiServer::new();
    server.set_git_version(world.version);
    server.set_dra_versions(&[world.dra]);
    server.set_page_size(PAGE_SIZE);
    let token = json!({
        "metadata": {"namespace": "polydra", "name": "polydra-telemetry"},
        "data": {"token": "b3Blbgo="},
    });
    world.all("secrets").push(token);
    for (plural, objects) in std::mem::take(&mut world.objects) {
        objects.into_iter().for_each(|object| server.insert(plural, object));
    }
    server.hook(move |request| world.intercept(request));
    server.listen("team")
}

impl World {
    pub fn all(&mut self, plural: &'static str) -> &mut Vec<Value> {
        self.objects.entry(plural).or_default()
    }

    fn intercept(&mut self, request: &Request) -> Option<Reply> {
        let (plural, namespace) = (request.resource.as_str(), request.namespace.as_str());
        let is_listed =
            |allowed: &[&str]| allowed.contains(&plural) || allowed.contains(&namespace);
        if plural.is_empty() {
            None
        } else if namespace != "team" && !self.allowed.is_none_or(is_listed) {
            Some(failure(403))
        } else if plural == self.broken {
            Some(failure(500))
        } else if plural == "nodes" && request.parameter("continue").is_some() {
            self.expiries = self.expiries.checked_sub(1)?;
            Some(failure(410))
        } else if request.is_write() {
            Some(self.dry_run(request))
        } else {
            (request.subresource == "proxy/telemetry").then(|| self.telemetry_of(request))
        }
    }

    fn dry_run(&self, request: &Request) -> Reply {
        assert_eq!((request.method.as_str(), request.parameter("dryRun")), ("POST", Some("All")));
        let body = request.body.to_string();
        let kept = self.dropped.iter().fold(body, |text, field| text.replace(field, "gone"));
        Reply::ok(kept.parse().unwrap())
    }

    fn telemetry_of(&self, request: &Request) -> Reply {
        if request.header("x-polydra-token") != Some("open") {
            return failure(403);
        }
        let agent = request.name.strip_suffix(":8080").unwrap();
        self.telemetry.get(agent).cloned().map_or_else(|| failure(503), Reply::ok)
    }
}

/// The message has an escape sequence, which no command may pass to the terminal.
fn failure(code: u16) -> Reply {
    Reply::failure(code, "", &format!("error {code} \x1b[2J"))
}
