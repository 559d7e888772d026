//! Reads that go on without what the user may not see, and remember what that was.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kube::Client;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use crate::cluster::{self, Access, path};

pub const OURS: &str = "polydra.dev/v1beta1";

pub struct Reader<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    /// The `apiVersion` of claims and slices. Without DRA, one that has none.
    pub dra: String,
    forbidden: RefCell<BTreeSet<String>>,
}

impl<'a> Reader<'a> {
    pub async fn new(client: &'a Client, namespace: &'a str) -> Result<Self> {
        let dra = cluster::dra_version(client).await?;
        let dra = dra.unwrap_or_else(|| "resource.k8s.io/v1".into());
        Ok(Self { client, namespace, dra, forbidden: RefCell::default() })
    }

    pub fn forbidden(&self) -> Vec<String> {
        self.forbidden.borrow().iter().cloned().collect()
    }

    /// An object of the namespace.
    pub async fn get<T: DeserializeOwned>(
        &self,
        version: &str,
        plural: &str,
        name: &str,
    ) -> Result<Access<T>> {
        let path = path(version, Some(self.namespace), plural);
        let read = cluster::read(self.client, &path, name).await;
        Ok(self.noting(read.with_context(|| format!("cannot read {plural}/{name}"))?, plural))
    }

    /// `None` if that is forbidden. A kind that is not served has no objects.
    pub async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        version: &str,
        namespace: Option<&str>,
        plural: &str,
        fields: &str,
    ) -> Result<Option<Vec<T>>> {
        let field_selector = Some(fields.to_owned()).filter(|own| !own.is_empty());
        let params = ListParams { field_selector, ..ListParams::default() };
        let read = cluster::read_all(self.client, &path(version, namespace, plural), params).await;
        let what = match (namespace, plural) {
            (None, "pods" | "resourceclaims") => format!("{plural} of other namespaces"),
            _ => plural.into(),
        };
        Ok(match self.noting(read.with_context(|| format!("cannot list {plural}"))?, &what) {
            Access::Forbidden => None,
            other => Some(other.ok().unwrap_or_default()),
        })
    }

    /// Those of the cluster, or else of the namespace, and whether they are all.
    pub async fn list_widely<T: DeserializeOwned + Send + 'static>(
        &self,
        version: &str,
        plural: &str,
        fields: &str,
    ) -> Result<(Vec<T>, bool)> {
        if let Some(all) = self.list(version, None, plural, fields).await? {
            return Ok((all, true));
        }
        let own = self.list(version, Some(self.namespace), plural, fields).await?;
        Ok((own.unwrap_or_default(), false))
    }

    fn noting<T>(&self, read: Access<T>, what: &str) -> Access<T> {
        self.forbidden.borrow_mut().extend(read.is_forbidden().then(|| what.into()));
        read
    }
}
