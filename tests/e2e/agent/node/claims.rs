//! Writes ResourceClaims as the scheduler would, and makes the API server fail to read them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use polydra_test_support::ApiServer;
use serde_json::{Value, json};

pub const NODE: &str = "node";
const CLAIMS: &str = "resourceclaims";

/// The claims of the namespace `default`. The name of each claim and pod is also its UID.
pub struct Claims {
    api: ApiServer,
    /// The names of the claims that cannot be read. The empty name stands for the list.
    unreadable: Arc<Mutex<BTreeSet<String>>>,
}

impl Claims {
    pub fn new(api: &ApiServer) -> Self {
        let claims = Self { api: api.clone(), unreadable: Arc::default() };
        let unreadable = claims.unreadable.clone();
        api.fail(500, move |request| {
            request.resource == CLAIMS && unreadable.lock().unwrap().contains(&request.name)
        });
        claims
    }

    /// Creates or replaces a claim that is allocated these devices, with these device settings.
    pub fn allocate(&self, name: &str, devices: &[&str], settings: &Value) {
        let results = devices.iter().map(|device| {
            json!({"request": "gpu", "driver": "polydra.dev", "pool": NODE, "device": device})
        });
        let opaque = json!({"driver": "polydra.dev", "parameters": {
            "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "settings": settings,
        }});
        let claim = json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {},
            "metadata": {"namespace": "default", "name": name, "uid": name},
            "status": {"allocation": {"devices": {
                "results": Vec::from_iter(results),
                "config": [{"source": "FromClaim", "opaque": opaque}],
            }}},
        });
        self.api.insert(CLAIMS, claim);
    }

    pub fn reserve(&self, name: &str, pods: &[&str]) {
        let pods = pods.iter().map(|pod| json!({"resource": "pods", "name": pod, "uid": pod}));
        self.edit(name, |claim| claim["status"]["reservedFor"] = pods.collect());
    }

    /// Makes the claim's first result a share of its device's memory.
    pub fn share(&self, name: &str, id: &str) {
        self.edit(name, |claim| {
            let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
            result["shareID"] = id.into();
            result["consumedCapacity"] = json!({"memory": "10Gi"});
        });
    }

    /// Sets the capacities that the claim's first result consumes.
    pub fn resize(&self, name: &str, consumed: Value) {
        self.edit(name, |claim| {
            let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
            result["consumedCapacity"] = consumed;
        });
    }

    /// Adds the config of a class that requires a limit on memory.
    pub fn require_enforcement(&self, name: &str) {
        self.configure_in_class(name, json!({"enforced": ["memory"]}));
    }

    /// Adds the config of a class, which has these fields.
    pub fn configure_in_class(&self, name: &str, mut fields: Value) {
        fields["apiVersion"] = "polydra.dev/v1beta1".into();
        fields["kind"] = "DeviceConfig".into();
        let opaque = json!({"driver": "polydra.dev", "parameters": fields});
        self.edit(name, |claim| {
            let configs = claim["status"]["allocation"]["devices"]["config"].as_array_mut();
            configs.unwrap().push(json!({"source": "FromClass", "opaque": opaque}));
        });
    }

    pub fn fail_reads(&self, name: &str, fails: bool) {
        let mut unreadable = self.unreadable.lock().unwrap();
        if fails {
            unreadable.insert(name.into());
        } else {
            unreadable.remove(name);
        }
    }

    pub fn fail_lists(&self, fails: bool) {
        self.fail_reads("", fails);
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        self.api.edit(CLAIMS, &format!("default/{name}"), change);
    }
}
