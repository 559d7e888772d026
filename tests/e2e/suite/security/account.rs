//! Requests in the name of one of the chart's accounts.

use crate::harness::*;

pub type Answer = Result<String, String>;

/// Holds the flag that makes kubectl act as the account.
pub struct Account(String);

impl Account {
    pub fn of_chart(name: &str) -> Self {
        Self::user(&format!("system:serviceaccount:polydra:{name}"))
    }

    pub fn user(name: &str) -> Self {
        Self(format!("--as={name}"))
    }

    pub fn agent(node: Node) -> Self {
        Self(format!("--token={}", node.agent_token()))
    }

    pub fn kubectl(&self, args: &[&str], input: &str) -> Answer {
        try_kubectl(&[&[self.0.as_str()], args].concat(), input)
    }

    /// Makes a dry run, as `replace` and `patch` do.
    pub fn create(&self, object: &Value) -> Answer {
        self.kubectl(&["create", "--dry-run=server", "-f-"], &object.to_string())
    }

    pub fn replace(&self, object: &Value) -> Answer {
        self.kubectl(&["replace", "--dry-run=server", "-f-"], &object.to_string())
    }

    pub fn patch(&self, object: &str, patch: &Value) -> Answer {
        let patch = patch.to_string();
        self.kubectl(&["patch", object, "--dry-run=server", "--type=merge", "-p", &patch], "")
    }
}

#[track_caller]
pub fn assert_refused(answer: Answer, reason: &str) {
    assert_contains(&answer.expect_err(reason), reason);
}

/// The object with one field of its metadata set.
pub fn with_metadata(object: &Value, field: &str, value: Value) -> Value {
    let mut object = object.clone();
    object["metadata"][field] = value;
    object
}

/// The objects that Helm creates around an uninstall.
pub fn hooks() -> Vec<Value> {
    let manifests = cluster(&["helm", "get", "hooks", "polydra", "-n=polydra"]);
    let objects = try_kubectl(&["create", "--dry-run=client", "-o=json", "-f-"], &manifests);
    serde_json::Deserializer::from_str(&objects.unwrap()).into_iter().map(Result::unwrap).collect()
}

/// Creates the hooks' accounts, roles and policies for the length of the test, but runs no job.
pub fn install_hooks(case: &Case) {
    let objects: Vec<_> = hooks().into_iter().filter(|object| object["kind"] != "Job").collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    try_kubectl(&["apply", "-f-"], &list).unwrap();
    case.finally(move || drop(try_kubectl(&["delete", "--wait=false", "-f-"], &list)));
}

/// Gives node2 these taints beside its own, for the length of the test.
pub fn add_taints(case: &Case, taints: &[&'static str]) {
    kubectl(&[&["taint", "node", AMD.name], taints].concat());
    let removals: Vec<_> = taints.iter().map(|taint| format!("{taint}-")).collect();
    case.finally(move || {
        for removal in &removals {
            drop(try_kubectl(&["taint", "node", AMD.name, removal], ""));
        }
    });
}

/// A patch that leaves node2 without its taints of this key, and adds these.
pub fn replacing_taints(key: &str, added: &[Value]) -> Value {
    let mut taints = get(&["node", AMD.name])["spec"]["taints"].as_array().unwrap().clone();
    taints.retain(|taint| taint["key"] != key);
    taints.extend_from_slice(added);
    json!({"spec": {"taints": taints}})
}
