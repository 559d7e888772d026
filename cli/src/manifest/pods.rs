//! Finds the pod specs in an object of any kind.

use super::objects::is_inert;
use crate::yaml::{Diagnostic, Value};

/// The API groups of Kubernetes' own workloads.
const BUILT_IN_GROUPS: &[&str] = &["", "apps", "batch", "extensions"];
/// KServe embeds pod specs without their metadata, and has `annotations` in each component instead.
pub const KSERVE: &str = "serving.kserve.io";
/// The components of an InferenceService, each of which is a pod spec with further fields.
const KSERVE_COMPONENTS: [&str; 3] = ["predictor", "transformer", "explainer"];

/// Where a pod spec is in an object.
#[derive(Clone, Default)]
pub struct Pod {
    /// The keys and indexes that lead from the object to the spec.
    pub path: Vec<String>,
    /// What the object calls these pods, in lower case, such as `worker`. If it has no name for
    /// them, this is its own.
    pub role: String,
    /// The kind of the innermost object around the spec, since one object can wrap another.
    pub kind: String,
    /// That object's API group.
    pub group: String,
    /// The namespace in which the pods run, if the manifest says.
    pub namespace: Option<String>,
}

impl Pod {
    /// The pod specs of an object of this kind, in the order in which it has them.
    pub fn all(object: &Value, kind: &str) -> Vec<Self> {
        let mut found = Vec::new();
        if !kind.is_empty() {
            let mut top = Self { kind: kind.into(), role: kind.to_lowercase(), ..Self::default() };
            top.enter(object);
            top.search(object, &mut found);
        }
        found
    }

    /// Takes on the kind, name and namespace of an object.
    fn enter(&mut self, object: &Value) {
        let metadata = |key| object.text_at(&["metadata", key]);
        let version = object.text_of("apiVersion").unwrap_or_default();
        self.group = version.split_once('/').map_or("", |(group, _)| group).into();
        self.kind = object.text_of("kind").unwrap_or(&self.kind).into();
        self.role = metadata("name").unwrap_or(&self.role).to_lowercase();
        self.namespace = metadata("namespace").map(Into::into).or(self.namespace.take());
    }

    fn search(&self, value: &Value, found: &mut Vec<Self>) {
        if self.is_spec(value) {
            found.push(self.clone());
            return;
        }
        let entries = value.entries().iter().map(|(key, child)| (key.clone(), role_of(key), child));
        let items = value.items().iter().enumerate().map(|(index, item)| {
            let name = item.text_of("groupName").or(item.text_of("name"));
            (index.to_string(), name.map(str::to_lowercase), item)
        });
        for (step, role, child) in entries.chain(items) {
            let is_scalar = child.entries().is_empty() && child.items().is_empty();
            if is_scalar || (self.path.is_empty() && is_inert(&step)) {
                continue;
            }
            let mut inner = self.clone();
            inner.path.push(step);
            inner.role = role.unwrap_or(inner.role);
            if child.get("apiVersion").is_some() && child.get("metadata").is_some() {
                inner.enter(child);
            }
            inner.search(child, found);
        }
    }

    /// Not everything with `containers` is a pod spec. An operator's resource may list sidecars in
    /// its own `spec`, for example.
    fn is_spec(&self, value: &Value) -> bool {
        let key = self.path.iter().rfind(|step| step.parse::<usize>().is_err());
        let key = key.map(|key| key.to_ascii_lowercase()).unwrap_or_default();
        let has_its_name = match self.path.len() {
            0 => false,
            1 => self.kind == "Pod" && key == "spec",
            _ if self.group == KSERVE && KSERVE_COMPONENTS.contains(&&*key) => true,
            _ => key.ends_with("spec") || key.ends_with("template") || key == "worker",
        };
        has_its_name && ["containers", "initContainers"].iter().any(|key| value.get(key).is_some())
    }

    /// The path to what holds the spec, `levels` further out.
    pub fn outer(&self, levels: usize) -> &[String] {
        self.path.get(..self.path.len().saturating_sub(levels)).unwrap_or_default()
    }

    pub fn spec<'a>(&self, object: &'a Value) -> &'a Value {
        object.at(&self.path).unwrap_or(object)
    }

    /// The path to the pods' annotations, which need not exist. `None` if they can have none.
    pub fn annotations_path(&self) -> Option<Vec<String>> {
        let (holder, keys): (_, &[&str]) = match self.path.last()?.as_str() {
            "spec" => (self.outer(1), &["metadata", "annotations"]),
            _ if self.group != KSERVE => return None,
            key if KSERVE_COMPONENTS.contains(&key) => (self.outer(0), &["annotations"]),
            _ => (self.outer(1), &["annotations"]),
        };
        Some(holder.iter().cloned().chain(keys.iter().map(ToString::to_string)).collect())
    }

    /// The annotations that the pods get. An InferenceService passes its own on to them too.
    pub fn annotations<'a>(&self, object: &'a Value) -> Vec<&'a (String, Value)> {
        let of_pods = self.annotations_path().and_then(|path| object.at(&path));
        let inherits = self.group == KSERVE && self.kind == "InferenceService";
        let inherited = object.at(&["metadata", "annotations"]).filter(|_| inherits);
        of_pods.into_iter().chain(inherited).flat_map(Value::entries).collect()
    }

    /// The pods' annotation with this key, or else their label.
    pub fn setting<'a>(&self, object: &'a Value, key: &str) -> Option<&'a Value> {
        let annotation = self.annotations(object).into_iter().find(|(name, _)| name == key);
        let label = || object.at(self.outer(1))?.at(&["metadata", "labels", key]);
        annotation.map(|(_, value)| value).or_else(label)
    }

    /// Whether the object seems to belong to no namespace, as a ClusterTrainingRuntime does.
    pub fn is_cluster_scoped(&self) -> bool {
        self.kind.starts_with("Cluster") && self.namespace.is_none()
    }

    /// Refuses a pod that bypasses the scheduler, and warns of what cannot be known from here.
    pub fn check(&self, object: &Value, warnings: &mut Vec<Diagnostic>) -> Result<(), Diagnostic> {
        let spec = self.spec(object);
        let given =
            |key| spec.get(key).filter(|value| value.text().is_some_and(|text| !text.is_empty()));
        if let Some(node) = given("nodeName") {
            let text = "nodeName skips the scheduler, which allocates claims; select the node by \
                        its label kubernetes.io/hostname";
            return Err(Diagnostic::at(node.offset, text));
        }
        if let Some(name) =
            given("schedulerName").filter(|name| name.text() != Some("default-scheduler"))
        {
            let text = "check that this scheduler allocates claims, or the pod never starts";
            warnings.push(Diagnostic::at(name.offset, text));
        }
        if !BUILT_IN_GROUPS.contains(&&*self.group) {
            let text = format!(
                "check that the schema of {} keeps resourceClaims and the other new fields, and \
                 that nothing else counts its devices by their limits",
                self.kind
            );
            warnings.push(Diagnostic::at(object.get("kind").and_then(|kind| kind.offset), text));
        }
        Ok(())
    }
}

/// The role that a key names, as `headGroupSpec` names `head`.
fn role_of(key: &str) -> Option<String> {
    let key = key.to_ascii_lowercase();
    let role = ["spec", "template", "pod", "group", "job"]
        .iter()
        .fold(&*key, |role, suffix| role.strip_suffix(suffix).unwrap_or(role));
    (!role.is_empty()).then(|| role.into())
}
