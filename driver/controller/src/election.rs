//! Leader election on a Lease.
//!
//! Time is counted on our own monotonic clock, and a leader that cannot renew stops before another
//! may start. The existing crates for this compare wall clocks, and go on leading while the API
//! server is silent.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const NAME: &str = "polydra-controller";
/// How long a Lease must stay unchanged before another instance takes it.
const EXPIRY_SECONDS: u8 = 15;
/// How long after its last renewal a leader stops. It is well short of the expiry.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// The pause between two attempts to take or renew the Lease.
const INTERVAL: Duration = Duration::from_secs(2);
/// How long a leader waits before it makes a deleted Lease again. Helm deletes the Lease a moment
/// before the controller loses its permissions, and one that came back would outlast the release.
const DELETION_GRACE: Duration = Duration::from_secs(3);

/// One instance's part in the election.
pub struct Election {
    leases: Api<Lease>,
    identity: String,
    /// The Lease as we last saw it, and when we first saw it in that state.
    seen: Option<(Lease, Instant)>,
    /// When we first found the Lease missing.
    missed: Option<Instant>,
    /// When we began our last successful write.
    renewed: Instant,
}

impl Election {
    pub fn new(client: Client, identity: String) -> Self {
        let leases = Api::default_namespaced(client);
        Self { leases, identity, seen: None, missed: None, renewed: Instant::now() }
    }

    /// Returns once we lead.
    pub async fn win(&mut self) {
        while timeout(RENEW_DEADLINE, self.try_lead()).await != Ok(Some(true)) {
            sleep(INTERVAL).await;
        }
    }

    /// Returns once we may no longer lead.
    pub async fn hold(&mut self) {
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renew = async {
                sleep(INTERVAL).await;
                self.try_lead().await
            };
            if let Ok(Some(false)) | Err(_) = timeout_at(deadline, renew).await {
                return;
            }
        }
    }

    /// Releases the Lease if we hold it, so that the next leader need not wait for it to expire.
    /// Call this only after the leader's work has stopped.
    pub async fn resign(&self) {
        let release = async {
            let mut lease = self.leases.get(NAME).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() == Some(&self.identity) {
                self.leases.replace(NAME, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(INTERVAL, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease, so it will expire");
        }
    }

    /// Whether we lead now, or `None` if a failed request or a deleted Lease leaves that open.
    async fn try_lead(&mut self) -> Option<bool> {
        let outcome = self.take_or_renew().await;
        outcome
            .inspect_err(|error| tracing::warn!(%error, "cannot take or renew the lease"))
            .ok()?
    }

    /// The Lease to create in place of a missing one, or `None` if it is too early for that. It
    /// keeps the labels and annotations by which Helm knows the Lease as its own.
    ///
    /// An instance that has never seen the Lease waits too. Helm makes the Lease after the
    /// Deployment, and fails if the controller has been quicker.
    fn replacement(&mut self) -> Option<Lease> {
        let mut metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
        let last = self.seen.as_ref().map(|(last, _)| last);
        let holder = last.and_then(|last| last.spec.as_ref()?.holder_identity.as_ref());
        let expiry = Duration::from_secs(EXPIRY_SECONDS.into());
        let wait = if holder == Some(&self.identity) { DELETION_GRACE } else { expiry };
        if self.missed.get_or_insert_with(Instant::now).elapsed() < wait {
            return None;
        }
        if let Some(last) = last {
            metadata.labels.clone_from(&last.metadata.labels);
            metadata.annotations.clone_from(&last.metadata.annotations);
        }
        Some(Lease { metadata, spec: None })
    }

    async fn take_or_renew(&mut self) -> kube::Result<Option<bool>> {
        let started = Instant::now();
        let found = self.leases.get_opt(NAME).await?;
        let Some(mut lease) = found.or_else(|| self.replacement()) else { return Ok(None) };
        self.missed = None;
        self.seen.take_if(|(seen, _)| *seen != lease);
        let (_, since) = self.seen.get_or_insert_with(|| (lease.clone(), Instant::now()));
        let has_expired = since.elapsed().as_secs() >= EXPIRY_SECONDS.into();

        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        match spec.holder_identity.replace(self.identity.clone()) {
            Some(holder) if holder == self.identity => {}
            Some(holder) if !holder.is_empty() && !has_expired => return Ok(Some(false)),
            _ => spec.acquire_time = Some(now.clone()),
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(EXPIRY_SECONDS.into());
        match lease.metadata.resource_version {
            Some(_) => self.leases.replace(NAME, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        self.renewed = started;
        Ok(Some(true))
    }
}

#[cfg(test)]
mod tests;
