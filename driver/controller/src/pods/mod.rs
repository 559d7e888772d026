//! The one watch of pods, which [`Images`], [`Records`] and the owner share, and the one of claims.
//!
//! No selector picks out the pods that have claims, so all of them pass by. They are listed in small
//! pages and read only in part, and nothing is kept of the others.

mod allocation;
mod event;
mod pod;

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::ApiResource;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, ResourceExt};

pub use allocation::{Allocation, Grant};
pub use event::Notice;
pub use pod::{Container, Object, PLACEHOLDER, Pod, Run, Source, Use, awaited_resources};

use crate::claim::Claim;
use crate::cluster::Cluster;
use crate::images::Images;
use crate::records::Records;
use crate::store::events;

/// How many pods each of the two may have API calls under way for.
pub const AT_ONCE: usize = 8;
const TIDY_EVERY: Duration = Duration::from_secs(60);

pub async fn follow(
    cluster: Cluster,
    see_pod: impl Fn(&Event<Object>),
    see_claim: impl Fn(&Event<Claim>),
) {
    let (mut images, mut records) = (Images::new(&cluster), Records::new(&cluster).await);
    let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
    let pods = Api::<Object>::all_with(cluster.client.clone(), &resource);
    let mut pods = pin!(events(pods, Config::default()));
    let claims = Api::all_with(cluster.client.clone(), &cluster.resource("ResourceClaim"));
    let mut claims = pin!(events(claims, Config::default()));
    let mut tidy = tokio::time::interval(TIDY_EVERY);
    loop {
        tokio::select! {
            Some(event) = pods.next() => match event.inspect(&see_pod) {
                Ok(Event::Init) => {
                    images.start_list();
                    records.start_list();
                }
                Ok(Event::InitApply(object) | Event::Apply(object)) if !pod::is_bound(&object) => {}
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let uid = object.uid().unwrap_or_default();
                    let pod = Pod::read(object).map(Rc::new);
                    images.see(&uid, pod.as_ref());
                    pod.iter().for_each(|pod| records.see(pod));
                }
                Ok(Event::Delete(object)) => {
                    let uid = object.uid().unwrap_or_default();
                    images.see(&uid, None);
                    Pod::read(object).map(Rc::new).iter().for_each(|pod| records.see(pod));
                    records.forget(&uid);
                }
                Ok(Event::InitDone) => {
                    images.end_list();
                    records.end_list();
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot watch pods");
                    records.fall_behind();
                }
            },
            Some(event) = claims.next() => match event.inspect(&see_claim) {
                Ok(Event::InitApply(claim) | Event::Apply(claim) | Event::Delete(claim)) => {
                    records.remember(Allocation::read(&claim));
                }
                Ok(Event::Init | Event::InitDone) => {}
                Err(error) => tracing::warn!(%error, "cannot watch claims"),
            },
            Some(_) = images.work.next() => {}
            Some(()) = records.work.next() => {}
            _ = tidy.tick() => records.tidy(),
        }
    }
}
