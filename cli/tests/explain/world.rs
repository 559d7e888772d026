//! The objects of a staged cluster, and `polydra explain` against a fake API server that has them.

use std::collections::BTreeMap;
use std::process::Command;

use polydra_test_support::ApiServer;
use serde_json::Value;

pub struct World {
    /// Such as `1.34.3`.
    pub release: &'static str,
    /// The version of `resource.k8s.io` that is served.
    pub version: &'static str,
    /// The kinds, as plurals, that may not be listed across the cluster.
    pub forbidden: Vec<&'static str>,
    /// The objects by plural and name.
    objects: BTreeMap<(&'static str, String), Value>,
}

impl World {
    pub fn new() -> Self {
        Self { release: "1.34.3", version: "v1", forbidden: Vec::new(), objects: BTreeMap::new() }
    }

    /// Adds or replaces the object `NAME` or `NAMESPACE/NAME`. Its UID is its name.
    pub fn add(&mut self, plural: &'static str, key: &str, mut object: Value) -> &mut Self {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        object["metadata"]["name"] = name.into();
        object["metadata"]["uid"] = name.into();
        object["metadata"]["namespace"] = namespace.into();
        self.objects.insert((plural, name.into()), object);
        self
    }

    pub fn on(&mut self, release: &'static str) -> &mut Self {
        self.release = release;
        self
    }

    pub fn edit(&mut self, plural: &'static str, name: &str) -> &mut Value {
        self.objects.get_mut(&(plural, name.into())).unwrap()
    }

    /// Returns standard output, or on failure standard error.
    pub fn try_run(&self, args: &[&str]) -> Result<String, String> {
        let server = ApiServer::new();
        server.set_git_version(&format!("v{}-eks-1", self.release));
        server.set_dra_versions(&[self.version]);
        server.set_served("devicetaintrules", true);
        for ((plural, _), object) in &self.objects {
            server.insert(plural, object.clone());
        }
        let forbidden = self.forbidden.clone();
        server.fail(403, move |request| {
            request.namespace.is_empty() && forbidden.contains(&request.resource.as_str())
        });
        let listener = server.listen("ml");
        let mut command = Command::new(env!("CARGO_BIN_EXE_polydra"));
        command.env_clear().env("KUBECONFIG", listener.kubeconfig()).arg("explain").args(args);
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// The report on the pod `job`.
    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.try_run(&["job", "-o=json"]).unwrap()).unwrap()
    }

    /// Asserts the report's cause and a part of its first finding, and returns the report.
    #[track_caller]
    pub fn expect(&self, cause: &str, text: &str) -> Value {
        let report = self.report();
        let message = report["findings"][0]["message"].as_str().unwrap();
        assert!(report["cause"] == cause && message.contains(text), "{report:#}");
        report
    }

    /// Compares the output with `snapshots/NAME.snap`. `INSTA_UPDATE=always` rewrites that.
    pub fn assert_snapshot(&self, args: &[&str], name: &str) {
        let text = self.try_run(args).unwrap();
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, text);
        });
    }
}
