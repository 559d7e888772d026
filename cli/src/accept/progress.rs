//! Follows a Job: says what it waits for, and gathers what its pods report.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use polydra_api::acceptance::RunSpec;
use polydra_api::classes::record::{ANNOTATION, Record};
use polydra_kubernetes::objects::Metadata;
use polydra_kubernetes::{ApiError, list, slim};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::observed::Observed;
use super::trial::Trial;
use crate::json::text;
use crate::terminal::tell;

const POLL: Duration = Duration::from_secs(1);
/// How often to print a line although nothing has changed.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// How long the controller may take to write the records once the Job has succeeded.
const RECORD_TIMEOUT: Duration = Duration::from_secs(30);

slim! {
    struct Event { metadata: Metadata, r#type: String, reason: String, message: Option<String> }
}

pub struct Progress<'a> {
    jobs: &'a Api<DynamicObject>,
    trial: &'a Trial,
    /// Starts each line that is printed.
    prefix: &'a str,
    observed: Observed,
    /// The message of the event in which the controller says that it has no image for a pod. Such a
    /// pod never starts.
    no_image: Option<String>,
}

impl<'a> Progress<'a> {
    pub fn new(jobs: &'a Api<DynamicObject>, trial: &'a Trial, prefix: &'a str) -> Self {
        Self { jobs, trial, prefix, observed: Observed::default(), no_image: None }
    }

    /// Returns when the Job has ended and its records are in, or after `timeout`.
    pub async fn follow(&mut self, timeout: Duration) -> Result<()> {
        let (started, mut completed_at) = (Instant::now(), None);
        let (mut last_state, mut printed_at) = (String::new(), started);
        loop {
            let state = match self.refresh().await {
                Err(error) if error.is_transient() => error.to_string(),
                result => {
                    result.map(|()| self.observed.state()).context("cannot follow the Job")?
                }
            };
            if let Some(cause) = &self.no_image {
                bail!("the Job has no image for this hardware: {cause}");
            }
            if state != last_state || printed_at.elapsed() >= HEARTBEAT {
                tell(&format!("{}: {}s: {state}", self.prefix, started.elapsed().as_secs()));
                (last_state, printed_at) = (state, Instant::now());
            }
            let is_over = if self.observed.condition("Complete").is_some() {
                let waited = completed_at.get_or_insert_with(Instant::now).elapsed();
                !self.observed.lacks_a_record() || waited > RECORD_TIMEOUT
            } else {
                self.has_ended() || started.elapsed() > timeout
            };
            if is_over {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    async fn refresh(&mut self) -> Result<(), ApiError> {
        let job_name = &self.trial.name;
        // The Job is read first, so that what is known of its pods is no older than its conditions.
        let job = self.jobs.get(job_name).await?;
        let of_job = format!("batch.kubernetes.io/job-name={job_name}");
        let pods: Vec<Value> = self.list("pods", ListParams::default().labels(&of_job)).await?;
        let names = Vec::from_iter(pods.iter().map(|pod| text(pod, "/metadata/name").to_owned()));
        self.observed.job = json!(job);
        self.observed.pods.extend(names.iter().cloned().zip(pods));
        // Events expire within the hour, so a record is fetched as soon as it is there. While there
        // is no pod, the Job's own events say why.
        let unrecorded = names.iter().filter(|pod| !self.observed.records.contains_key(*pod));
        let objects: Vec<_> = unrecorded.chain(names.is_empty().then_some(job_name)).collect();
        for object in objects {
            let about = ListParams::default().fields(&format!("involvedObject.name={object}"));
            for event in self.list("events", about).await? {
                self.observe_event(object, event);
            }
        }
        Ok(())
    }

    fn observe_event(&mut self, object: &str, event: Event) {
        let record = event.metadata.annotations.get(ANNOTATION);
        let record = record.and_then(|text| serde_json::from_str::<Record>(text).ok());
        if let Some(record) = record.filter(|record| record.container == self.trial.container) {
            self.observed.records.insert(object.into(), record);
        }
        if event.reason == "NoImageForAccelerator" {
            self.no_image.clone_from(&event.message);
        }
        // The kubelet complains of the placeholder image until the controller has replaced it.
        let message = event.message.filter(|message| {
            !message.contains("InvalidImageName") && !message.contains("\"BY-ACCELERATOR\"")
        });
        if let Some(warning) = message.filter(|_| event.r#type == "Warning") {
            self.observed.warnings.insert(object.into(), warning);
        }
    }

    /// Lists a resource of the core group in the trial's namespace.
    async fn list<T: DeserializeOwned>(
        &self,
        plural: &str,
        params: ListParams,
    ) -> Result<Vec<T>, ApiError> {
        let path = list::path("v1", Some(&self.trial.namespace), plural);
        list::filtered(&self.jobs.clone().into_client(), &path, params, |_| true).await
    }

    pub fn has_ended(&self) -> bool {
        self.observed.condition("Complete").or(self.observed.condition("Failed")).is_some()
    }

    /// Writes the result into `run`.
    pub fn fill(&self, run: &mut RunSpec) {
        self.observed.fill(run, &self.trial.container);
    }
}
