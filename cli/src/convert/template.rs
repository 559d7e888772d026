//! The ResourceClaimTemplates of one file, and their names.

use sha2::{Digest, Sha256};

use super::yaml::{Data, Value};

const KIND: &str = "ResourceClaimTemplate";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ApiVersion {
    /// Kubernetes 1.34 and later
    V1,
    /// Kubernetes 1.33
    V1beta2,
    /// Kubernetes 1.32
    V1beta1,
}

impl ApiVersion {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1 => "resource.k8s.io/v1",
            Self::V1beta2 => "resource.k8s.io/v1beta2",
            Self::V1beta1 => "resource.k8s.io/v1beta1",
        }
    }
}

/// A claim with one request.
pub struct Claim {
    /// In the pod.
    pub name: String,
    pub request: String,
    pub class: &'static str,
    pub count: u32,
    pub selectors: Vec<String>,
    pub match_attribute: Option<String>,
}

/// The object whose pods make the claims.
#[derive(Clone, Default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

struct Known {
    name: String,
    namespace: Option<String>,
    spec: Value,
}

pub struct Templates {
    version: ApiVersion,
    /// Those that the file had, then those made for it.
    known: Vec<Known>,
}

impl Templates {
    pub fn new(version: ApiVersion) -> Self {
        Self { version, known: Vec::new() }
    }

    /// The present state, for [`Self::made_since`] and [`Self::forget_since`].
    pub fn mark(&self) -> usize {
        self.known.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        self.known.truncate(mark);
    }

    pub fn made_since(&self, mark: usize) -> Vec<Value> {
        let object = |Known { name, namespace, spec }: &Known| {
            let namespace = namespace.as_deref().map(|text| ("namespace", text.into()));
            Value::map([
                ("apiVersion", self.version.as_str().into()),
                ("kind", KIND.into()),
                ("metadata", Value::map([("name", (**name).into())].into_iter().chain(namespace))),
                ("spec", spec.clone()),
            ])
        };
        self.known.iter().skip(mark).map(object).collect()
    }

    /// Takes note of the templates in a document.
    pub fn learn(&mut self, object: &Value) {
        let metadata = |key| object.find(&["metadata", key]).and_then(Value::text);
        if let (Some(KIND), Some(name), Some(spec)) =
            (object.text_of("kind"), metadata("name"), object.get("spec"))
        {
            let namespace = metadata("namespace").map(Into::into);
            self.known.push(Known { name: name.into(), namespace, spec: spec.clone() });
        }
        for list in [object.items(), object.items_of("items"), object.items_of("objects")] {
            list.iter().for_each(|item| self.learn(item));
        }
    }

    /// The name of a template for `claim`, which is made unless the file has it.
    pub fn provide(&mut self, owner: &Owner, claim: &Claim) -> String {
        let spec = self.spec(claim);
        // A template cannot be changed, and other files may have owners of the same name. So
        // another request must mean another name.
        let Claim { request, class, count, selectors, match_attribute, .. } = claim;
        let constraint = match_attribute.as_deref().unwrap_or_default();
        let all = [&owner.kind, &owner.name, *class, &count.to_string(), constraint].join("\n");
        let digest = Sha256::digest(format!("{all}\n{}", selectors.join("\n")));
        let hash: String = digest.iter().take(3).map(|byte| format!("{byte:02x}")).collect();
        let base = format!("{}-{hash}", label(&format!("{}-{request}", owner.name), 54));

        // Namespaces do not keep names apart: an object without one may land in any.
        let name =
            unique(&base, |name| self.known.iter().any(|k| k.name == name && k.spec != spec));
        if !self.known.iter().any(|known| known.name == name && known.namespace == owner.namespace)
        {
            self.known.push(Known { name: name.clone(), namespace: owner.namespace.clone(), spec });
        }
        name
    }

    fn spec(&self, claim: &Claim) -> Value {
        let selector =
            |cel: &String| Value::map([("cel", Value::map([("expression", (**cel).into())]))]);
        let fields = [
            ("deviceClassName", claim.class.into()),
            ("count", Data::Bare(claim.count.to_string()).into()),
            ("selectors", Value::list(claim.selectors.iter().map(selector))),
        ];
        let name = ("name", Value::from(&*claim.request));
        let request = match self.version {
            ApiVersion::V1beta1 => Value::map([name].into_iter().chain(fields)),
            _ => Value::map([name, ("exactly", Value::map(fields))]),
        };
        let constraints = claim.match_attribute.as_deref().map(|attribute| {
            ("constraints", Value::list([Value::map([("matchAttribute", attribute.into())])]))
        });
        let devices = [("requests", Value::list([request]))].into_iter().chain(constraints);
        Value::map([("spec", Value::map([("devices", Value::map(devices))]))])
    }
}

/// `text` as a DNS label of at most `length`.
pub fn label(text: &str, length: usize) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut label = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    label.truncate(length);
    label.trim_end_matches('-').into()
}

/// `base`, with a number after it if need be.
pub fn unique(base: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = [base.to_owned()].into_iter().chain((2..).map(|n| format!("{base}-{n}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
