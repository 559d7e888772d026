//! Following a Job: saying what it waits for, and gathering what its pods report.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use polydra_api::classes::record::{ANNOTATION, Record};
use polydra_slices::ApiError;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::seen::Seen;
use super::stored::Run;
use super::trial::Trial;
use crate::catalog::Cluster;
use crate::cluster::list;
use crate::convert::tell;

const POLL: Duration = Duration::from_secs(1);
/// How often to say that nothing has changed.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// How long the controller may take to write a record once the Job has succeeded.
const RECORD_PATIENCE: Duration = Duration::from_secs(30);

pub struct Progress<'a> {
    cluster: &'a Cluster,
    trial: &'a Trial,
    prefix: &'a str,
    seen: Seen,
    /// Why the controller will never give a pod its image.
    no_image: Option<String>,
}

impl<'a> Progress<'a> {
    pub fn new(cluster: &'a Cluster, trial: &'a Trial, prefix: &'a str) -> Self {
        Self { cluster, trial, prefix, seen: Seen::default(), no_image: None }
    }

    pub async fn follow(&mut self, timeout: Duration) -> Result<()> {
        let (started, mut completed) = (Instant::now(), None);
        let mut said = (String::new(), started);
        loop {
            let state = match self.look().await {
                Err(error) if error.is_transient() => error.to_string(),
                looked => looked.map(|()| self.seen.state()).context("cannot follow the Job")?,
            };
            if let Some(cause) = &self.no_image {
                bail!("the Job has no image for this hardware: {cause}");
            }
            if state != said.0 || said.1.elapsed() >= HEARTBEAT {
                tell(&format!("{}: {}s: {state}", self.prefix, started.elapsed().as_secs()));
                said = (state, Instant::now());
            }
            let is_over = if self.seen.condition("Complete").is_some() {
                let waited = completed.get_or_insert_with(Instant::now).elapsed();
                self.seen.unrecorded().is_none() || waited > RECORD_PATIENCE
            } else {
                self.has_ended() || started.elapsed() > timeout
            };
            if is_over {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    async fn look(&mut self) -> Result<(), ApiError> {
        let (client, Trial { namespace, name, container, .. }) = (&self.cluster.client, self.trial);
        // The Job first, so that its pods are no older than its verdict.
        let job = Api::<Job>::namespaced(client.clone(), namespace).get(name).await?;
        let own = ListParams::default().labels(&format!("batch.kubernetes.io/job-name={name}"));
        let pods = list(&Api::<Pod>::namespaced(client.clone(), namespace), own).await?;
        self.seen.job = json!(job);
        self.seen.pods.extend(pods.iter().map(|pod| (pod.name_any(), json!(pod))));
        // Events expire within the hour, so a record is fetched as soon as it is there.
        let unrecorded =
            pods.iter().map(Pod::name_any).filter(|pod| !self.seen.records.contains_key(pod));
        let objects: Vec<_> = unrecorded.chain(pods.is_empty().then(|| name.clone())).collect();
        let api = Api::<Event>::namespaced(client.clone(), namespace);
        for object in objects {
            let about = ListParams::default().fields(&format!("involvedObject.name={object}"));
            for event in list(&api, about).await? {
                let record = event.annotations().get(ANNOTATION);
                let record = record.and_then(|text| serde_json::from_str::<Record>(text).ok());
                if let Some(record) = record.filter(|record| record.container == *container) {
                    self.seen.records.insert(object.clone(), record);
                }
                if event.reason.as_deref() == Some("NoImageForAccelerator") {
                    self.no_image.clone_from(&event.message);
                }
                // The kubelet always complains of BY-ACCELERATOR, until that is replaced.
                let warning = event.message.filter(|text| {
                    !text.contains("InvalidImageName") && !text.contains("\"BY-ACCELERATOR\"")
                });
                if let (Some("Warning"), Some(warning)) = (event.type_.as_deref(), warning) {
                    self.seen.warnings.insert(object.clone(), warning);
                }
            }
        }
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.seen.condition("Complete").or(self.seen.condition("Failed")).is_some()
    }

    pub fn fill(&self, run: &mut Run) {
        self.seen.fill(run, &self.trial.container);
    }
}
