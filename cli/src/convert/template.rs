//! The ResourceClaimTemplates of one file, and their names.

use polydra_families::conversion::ANY_CLASS;
use polydra_kubernetes::ApiVersion;
use polydra_kubernetes::names::{digest, to_label};

use crate::yaml::Value;

const KIND: &str = "ResourceClaimTemplate";

/// A claim with one request.
pub struct Claim {
    /// The name of the request.
    pub request: String,
    pub count: u32,
    pub selectors: Vec<String>,
    /// How many MiB of the device's memory it asks for, if not all.
    pub memory_mib: Option<u32>,
    /// The attribute in which all its devices must agree.
    pub match_attribute: Option<String>,
}

/// The object whose pods make the claims.
#[derive(Clone, Default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

struct Template {
    name: String,
    namespace: Option<String>,
    spec: Value,
}

pub struct Templates {
    version: ApiVersion,
    /// The templates that the file had, and then those that were made for it.
    known: Vec<Template>,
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

    /// The objects of the templates that have been made since `mark`.
    pub fn made_since(&self, mark: usize) -> Vec<Value> {
        let object = |Template { name, namespace, spec }: &Template| {
            let namespace = namespace.as_deref().map(|text| ("namespace", text.into()));
            Value::map([
                ("apiVersion", self.version.with_group().into()),
                ("kind", KIND.into()),
                ("metadata", Value::map([("name", (**name).into())].into_iter().chain(namespace))),
                ("spec", spec.clone()),
            ])
        };
        self.known.iter().skip(mark).map(object).collect()
    }

    /// Remembers the templates that a document has, so that their names are not used again.
    pub fn learn(&mut self, object: &Value) {
        let metadata = |key| object.text_at(&["metadata", key]);
        if let (Some(KIND), Some(name), Some(spec)) =
            (object.text_of("kind"), metadata("name"), object.get("spec"))
        {
            let namespace = metadata("namespace").map(Into::into);
            self.known.push(Template { name: name.into(), namespace, spec: spec.clone() });
        }
        for list in [object.items(), object.items_of("items"), object.items_of("objects")] {
            list.iter().for_each(|item| self.learn(item));
        }
    }

    /// The name of a template for `claim`. The template is made unless the file has it.
    pub fn provide(&mut self, owner: &Owner, claim: &Claim) -> String {
        let spec = self.spec(claim);
        // A template cannot be changed, and other files may have owners of the same name. So the
        // name has a digest of the request.
        let Claim { request, count, selectors, match_attribute, memory_mib } = claim;
        let constraint = match_attribute.as_deref().unwrap_or_default();
        let fields =
            [&owner.kind, &owner.name, ANY_CLASS, &count.to_string(), constraint].join("\n");
        let memory = memory_mib.map(|mib| format!("\n{mib}Mi")).unwrap_or_default();
        let hash = digest(&format!("{fields}\n{}{memory}", selectors.join("\n")), 3);
        let base = format!("{}-{hash}", to_label(&format!("{}-{request}", owner.name), 54));

        // A name must be unique across namespaces, because an object without one may be applied to
        // any.
        let name = unique(&base, |name| {
            self.known.iter().any(|known| known.name == name && known.spec != spec)
        });
        if !self.known.iter().any(|known| known.name == name && known.namespace == owner.namespace)
        {
            self.known.push(Template {
                name: name.clone(),
                namespace: owner.namespace.clone(),
                spec,
            });
        }
        name
    }

    fn spec(&self, claim: &Claim) -> Value {
        let selector =
            |cel: &String| Value::map([("cel", Value::map([("expression", (**cel).into())]))]);
        let fields = [
            ("deviceClassName", ANY_CLASS.into()),
            ("count", claim.count.into()),
            ("selectors", Value::list(claim.selectors.iter().map(selector))),
        ];
        let capacity = claim.memory_mib.map(|mib| {
            let requests = Value::map([("memory", format!("{mib}Mi").as_str().into())]);
            ("capacity", Value::map([("requests", requests)]))
        });
        let fields = fields.into_iter().chain(capacity);
        let name = ("name", Value::from(&*claim.request));
        let request = match self.version.request_fields_key() {
            Some(key) => Value::map([name, (key, Value::map(fields))]),
            None => Value::map([name].into_iter().chain(fields)),
        };
        let constraints = claim.match_attribute.as_deref().map(|attribute| {
            ("constraints", Value::list([Value::map([("matchAttribute", attribute.into())])]))
        });
        let devices = [("requests", Value::list([request]))].into_iter().chain(constraints);
        Value::map([("spec", Value::map([("devices", Value::map(devices))]))])
    }
}

/// `base`, with a number after it if that is taken.
fn unique(base: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names =
        [base.to_owned()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

/// A name for a new claim of this pod spec, which no other claim has and which is not reserved.
pub fn claim_name(spec: &Value, base: &str, is_reserved: impl Fn(&str) -> bool) -> String {
    let existing = spec.items_of("resourceClaims");
    unique(base, |name| {
        is_reserved(name) || existing.iter().any(|claim| claim.text_of("name") == Some(name))
    })
}
