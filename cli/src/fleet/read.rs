//! Lists the objects that describe a fleet, all at once, as far as the user may.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};
use kube::Client;
use kube::api::ListParams;
use polydra_model::DRIVER;
use serde::de::DeserializeOwned;

use super::dra::{Claim, Class, Described, Slice};
use super::objects::{Node, Pod, Report, Reported};
use super::{Kinds, plugins};
use crate::cluster::{self, Access, path};

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub node: Option<&'a str>,
    /// Of nodes.
    pub selector: Option<&'a str>,
    /// The namespace to read where reading all is forbidden.
    pub home: &'a str,
    /// Whether to read DeviceClasses and waiting pods too.
    pub demand: bool,
    pub kinds: &'a Kinds,
}

/// How much of a namespaced kind could be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    All,
    Home,
    Nothing,
}

pub struct Listed<T> {
    pub items: Vec<T>,
    pub reach: Reach,
}

pub struct Objects {
    /// The `apiVersion` of DRA, where it is served.
    pub dra: Option<String>,
    pub nodes: Access<Vec<Node>>,
    pub reports: Access<Vec<Report>>,
    pub slices: Access<Vec<Slice>>,
    pub classes: Access<Vec<Class>>,
    pub claims: Listed<Claim>,
    /// Those that wait for a node.
    pub waiting: Listed<Pod>,
    /// Read only if a device plugin has devices whose holders no agent reports.
    pub bound: Listed<Pod>,
    /// By pool and device. Read only if nothing else describes the devices.
    pub described: HashMap<(String, String), Reported>,
}

impl<T> Listed<T> {
    fn none(reach: Reach) -> Self {
        Self { items: Vec::new(), reach }
    }
}

pub struct Reader<'a> {
    pub client: &'a Client,
    pub home: &'a str,
}

impl Reader<'_> {
    /// A kind of an API that is not served is missing.
    pub async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        api: Option<&str>,
        namespace: Option<&str>,
        plural: &str,
        params: ListParams,
    ) -> Result<Access<Vec<T>>> {
        let Some(api) = api else { return Ok(Access::Missing) };
        let all = cluster::read_all(self.client, &path(api, namespace, plural), params).await;
        all.map_err(|error| anyhow!("cannot list {plural}: {error}"))
    }

    async fn everywhere<T: DeserializeOwned + Send + 'static>(
        &self,
        api: Option<&str>,
        plural: &str,
        params: ListParams,
    ) -> Result<Listed<T>> {
        for (namespace, reach) in [(None, Reach::All), (Some(self.home), Reach::Home)] {
            let answer = self.list(api, namespace, plural, params.clone()).await?;
            if !answer.is_forbidden() {
                return Ok(Listed { items: answer.ok().unwrap_or_default(), reach });
            }
        }
        Ok(Listed::none(Reach::Nothing))
    }

    async fn pods(&self, is_wanted: bool, fields: &str) -> Result<Listed<Pod>> {
        let fields = ListParams::default().fields(&format!("{fields},{UNFINISHED}"));
        self.everywhere(is_wanted.then_some("v1"), "pods", fields).await
    }
}

impl Objects {
    pub async fn read(client: &Client, query: Query<'_>) -> Result<Self> {
        let (reader, all) = (Reader { client, home: query.home }, ListParams::default);
        let by = |field| ListParams {
            field_selector: query.node.map(|node| format!("{field}={node}")),
            ..all()
        };
        let of_dra = async {
            let dra = cluster::dra_version(client).await?;
            let api = dra.as_deref();
            let lists = tokio::try_join!(
                reader.list(api, None, "resourceslices", by("spec.nodeName")),
                reader.list(api.filter(|_| query.demand), None, "deviceclasses", all()),
                reader.everywhere(api, "resourceclaims", all()),
            )?;
            Ok((dra, lists))
        };
        let selected =
            ListParams { label_selector: query.selector.map(Into::into), ..by("metadata.name") };
        let ours = format!("{DRIVER}/v1beta1");
        let (nodes, reports, waiting, (dra, (slices, classes, claims))) = tokio::try_join!(
            reader.list(Some("v1"), None, "nodes", selected),
            reader.list(Some(&ours), None, "acceleratornodes", by("metadata.name")),
            reader.pods(query.demand, "spec.nodeName="),
            of_dra,
        )?;
        let is_none = nodes.is_read() && nodes.items().is_empty() && query.selector.is_none();
        if let Some(node) = query.node.filter(|_| is_none) {
            bail!("the cluster has no node {node}; see kubectl get nodes");
        }
        ensure!(
            query.selector.is_none() || !nodes.is_forbidden(),
            "--selector picks nodes, which you may not list"
        );
        let (bound, described) = (Listed::none(Reach::All), HashMap::new());
        let mut objects =
            Self { dra, nodes, reports, slices, classes, claims, waiting, bound, described };

        let on_node = query.node.map(|node| format!("spec.nodeName={node}"));
        let on_node = on_node.as_deref().unwrap_or("spec.nodeName!=");
        objects.bound = reader.pods(plugins::needs_pods(&objects, query.kinds), on_node).await?;
        if objects.reports.is_forbidden() && objects.slices.is_forbidden() {
            objects.described = described_by_claims(&reader, objects.dra.as_deref()).await?;
        }
        Ok(objects)
    }

    /// Whether the user may read nothing that tells of a device.
    pub fn is_blind(&self) -> bool {
        let has_claims = self.dra.is_some() && self.claims.reach != Reach::Nothing;
        !self.has_inventory() && !has_claims && self.bound.reach == Reach::Nothing
    }

    /// Whether anything tells of the devices that nobody holds.
    pub fn has_inventory(&self) -> bool {
        self.nodes.is_read() || self.reports.is_read() || self.slices.is_read()
    }

    /// The kinds that the user may not list, or only in `home`.
    pub fn forbidden(&self, home: &str) -> Vec<String> {
        let whole = [
            ("nodes", self.nodes.is_forbidden()),
            ("acceleratornodes", self.reports.is_forbidden()),
            ("resourceslices", self.slices.is_forbidden()),
            ("deviceclasses", self.classes.is_forbidden()),
        ];
        let pods =
            if self.bound.reach == Reach::All { self.waiting.reach } else { self.bound.reach };
        let in_part = [("resourceclaims", self.claims.reach), ("pods", pods)].map(
            |(kind, reach)| match reach {
                Reach::All => None,
                Reach::Home => Some(format!("{kind} outside {home}")),
                Reach::Nothing => Some(kind.into()),
            },
        );
        let whole = whole.into_iter().filter(|(_, is_it)| *is_it).map(|(kind, _)| kind.into());
        whole.chain(in_part.into_iter().flatten()).collect()
    }
}

async fn described_by_claims(
    reader: &Reader<'_>,
    api: Option<&str>,
) -> Result<HashMap<(String, String), Reported>> {
    let claims =
        reader.everywhere::<Described>(api, "resourceclaims", ListParams::default()).await?;
    let devices = claims.items.into_iter().flat_map(|claim| claim.status.devices);
    Ok(devices
        .filter(|own| own.driver == DRIVER)
        .filter_map(|own| Some(((own.pool, own.device), serde_json::from_value(own.data).ok()?)))
        .collect())
}
