//! Reads that go on without what the user may not see, and remember what that was.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kube::Client;
use polydra_kubernetes::ApiVersion;
use serde::de::DeserializeOwned;

use crate::cluster::{self, Access, Collection, Listed, Reach};

pub struct Reader<'a> {
    pub client: &'a Client,
    /// The namespace of the pod or claim to explain.
    pub namespace: &'a str,
    dra_version: &'static str,
    forbidden: RefCell<BTreeSet<String>>,
}

impl<'a> Reader<'a> {
    pub async fn new(client: &'a Client, namespace: &'a str) -> Result<Self> {
        // A cluster without DRA answers 404 for any version, which reads as "no objects".
        let served = cluster::dra_version(client).await?;
        let dra_version = served.unwrap_or(ApiVersion::V1.with_group());
        Ok(Self { client, namespace, dra_version, forbidden: RefCell::default() })
    }

    /// A kind of `resource.k8s.io`.
    pub fn dra(&self, plural: &'static str) -> Collection {
        Collection::new(self.dra_version, plural)
    }

    /// What the user has been refused so far.
    pub fn forbidden(&self) -> Vec<String> {
        self.forbidden.borrow().iter().cloned().collect()
    }

    /// Reads one object of the namespace.
    pub async fn get<T: DeserializeOwned>(
        &self,
        collection: Collection,
        name: &str,
    ) -> Result<Access<T>> {
        let plural = collection.plural;
        let answer = collection.in_namespace(self.namespace).get(self.client, name).await;
        let answer = answer.with_context(|| format!("cannot read {plural}/{name}"))?;
        self.record_if(answer.is_forbidden(), plural);
        Ok(answer)
    }

    /// Returns `None` if the list is forbidden. A kind that is not served has no objects.
    pub async fn list<T>(&self, collection: Collection) -> Result<Option<Vec<T>>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let plural = collection.plural;
        let answer = collection.list(self.client).await?;
        self.record_if(answer.is_forbidden(), plural);
        Ok((!answer.is_forbidden()).then(|| answer.ok().unwrap_or_default()))
    }

    /// Lists all namespaces, or else the one namespace.
    pub async fn list_widely<T>(&self, collection: Collection) -> Result<Listed<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let plural = collection.plural;
        let listed = collection.list_widely(self.client, self.namespace).await?;
        self.record_if(listed.reach != Reach::All, &format!("{plural} of other namespaces"));
        self.record_if(listed.reach == Reach::Nothing, plural);
        Ok(listed)
    }

    fn record_if(&self, is_forbidden: bool, what: &str) {
        self.forbidden.borrow_mut().extend(is_forbidden.then(|| what.into()));
    }
}
