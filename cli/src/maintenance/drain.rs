//! `polydra drain`, which does for one device what `kubectl drain` does for a node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};
use polydra_kubernetes::objects::UNFINISHED_PODS;
use polydra_kubernetes::{Evictor, PodReference};
use tokio::time::{sleep, timeout};

use super::cordon;
use super::target::{Holder, Target};
use crate::cluster::Collection;
use crate::signals::unless_interrupted;
use crate::terminal::{safe, tell};
use crate::{files, flags};

const INTERVAL: Duration = Duration::from_secs(2);
/// The annotation of a pod that stands for one which the kubelet runs from a file.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(clap::Args)]
pub struct Args {
    /// Also evict pods that no controller would make again
    // `POLYDRA_FORCE` is migrate's, and one that is left in a shell must not end a pod for good.
    #[arg(long, env = "POLYDRA_FORCE_DRAIN")]
    force: bool,

    /// Also evict pods with an emptyDir volume, whose data is then lost
    #[arg(long, env = "POLYDRA_DELETE_EMPTYDIR_DATA")]
    delete_emptydir_data: bool,

    /// How long to wait for the device to be free
    #[arg(long, env = "POLYDRA_TIMEOUT", value_name = "DURATION", default_value = "10m")]
    #[arg(value_parser = flags::duration)]
    timeout: Duration,

    #[command(flatten)]
    cordon: cordon::Args,
}

struct Drain<'a> {
    args: &'a Args,
    target: &'a Target,
    evicting_client: Client,
    /// The pods of each holder when it was first seen, by its UID.
    first_pods: BTreeMap<String, BTreeSet<PodReference>>,
    /// The lines of progress that have been printed.
    told: BTreeSet<String>,
    /// What the drain waits for now.
    awaited: Vec<String>,
}

pub async fn run(args: &Args) -> Result<()> {
    let flags = &args.cordon.target;
    let target = flags.find(None).await?;
    let mut drain = Drain {
        args,
        target: &target,
        evicting_client: flags.cluster.connect_without_retries().await?,
        first_pods: BTreeMap::new(),
        told: BTreeSet::new(),
        awaited: Vec::new(),
    };
    unless_interrupted(async {
        // Otherwise an evicted pod's successor could get the same device.
        cordon::cordon(&target, args.cordon.reason.as_deref()).await?;
        match timeout(args.timeout, drain.until_free()).await {
            Ok(outcome) => outcome,
            Err(_) => {
                bail!("the time is up, and the device stays cordoned: {}", drain.awaited.join("; "))
            }
        }
    })
    .await?;
    files::print(&format!("{} is drained\n", target.title()))
}

impl Drain<'_> {
    async fn until_free(&mut self) -> Result<()> {
        loop {
            let holders = self.target.holders().await?;
            if holders.is_empty() {
                return Ok(());
            }
            holders.iter().try_for_each(|holder| self.check_not_joined(holder))?;
            let pods = self.pods_of(&holders).await?;
            let obstacles = Vec::from_iter(pods.iter().filter_map(|pod| self.obstacle(pod)));
            let obstacles = obstacles.join("; ");
            ensure!(obstacles.is_empty(), "the device stays cordoned and held: {obstacles}");
            if pods.is_empty() {
                let awaited =
                    holders.iter().map(|holder| format!("{} is not released", holder.name));
                self.show(awaited.collect());
                sleep(INTERVAL).await;
            }
            // Only the node's pods are read meanwhile, since the cluster may have many claims.
            let mut left = pods;
            while !left.is_empty() {
                let mut awaited = Vec::new();
                for pod in &left {
                    awaited.push(self.evict(pod).await?);
                }
                self.show(awaited);
                sleep(INTERVAL).await;
                left = self.pods_of(&holders).await?;
            }
        }
    }

    /// A claim keeps its device while any pod uses it, and a cordon does not stop a pod from
    /// joining it. Evicting such successors would never end.
    fn check_not_joined(&mut self, Holder { name, uid, pods }: &Holder) -> Result<()> {
        let first = self.first_pods.entry(uid.clone()).or_default();
        if first.is_empty() {
            first.extend(pods.iter().cloned());
        }
        match pods.iter().find(|pod| !first.contains(pod)) {
            Some(pod) => bail!(
                "pod {pod} has joined {name}, which keeps the device while any pod uses it; scale \
                 its workload to zero"
            ),
            None => Ok(()),
        }
    }

    async fn pods_of(&self, holders: &[Holder]) -> Result<Vec<Pod>> {
        let fields = format!("spec.nodeName={},{UNFINISHED_PODS}", self.target.node.name);
        let on_node = Collection::new("v1", "pods").with_fields(Some(fields));
        let mut pods: Vec<Pod> = self.target.list(on_node).await?;
        pods.retain(|pod| holders.iter().any(|holder| holder.pods.contains(&pod.into())));
        Ok(pods)
    }

    /// Says why evicting the pod would lose something that the user has not given up.
    fn obstacle(&self, pod: &Pod) -> Option<String> {
        let has_controller =
            pod.owner_references().iter().any(|owner| owner.controller == Some(true));
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let cause = if pod.metadata.deletion_timestamp.is_some() {
            return None;
        } else if pod.annotations().contains_key(MIRROR_ANNOTATION) {
            "is a static pod, so remove its file from the node"
        } else if !has_controller && !self.args.force {
            "has no controller to make it again, so it takes --force"
        } else if volumes.any(|volume| volume.empty_dir.is_some())
            && !self.args.delete_emptydir_data
        {
            "has an emptyDir volume, so it takes --delete-emptydir-data"
        } else {
            return None;
        };
        Some(format!("pod {} {cause}", PodReference::from(pod)))
    }

    /// Returns how the pod stands.
    async fn evict(&self, pod: &Pod) -> Result<String> {
        let reference = PodReference::from(pod);
        let evicted = match pod.metadata.deletion_timestamp {
            Some(_) => Ok(()),
            None => {
                polydra_kubernetes::evict(&self.evicting_client, &reference, Evictor::User).await
            }
        };
        match evicted {
            Ok(()) => Ok(format!("pod {reference} is evicted, and has yet to end")),
            // A budget refuses with 429. With 409, the name now belongs to another pod.
            Err(kube::Error::Api(status)) if [409, 429].contains(&status.code) => {
                Ok(format!("pod {reference} cannot be evicted yet: {}", status.message))
            }
            Err(kube::Error::Api(status)) => {
                bail!("cannot evict pod {reference}: {}", status.message)
            }
            Err(error) => bail!("cannot evict pod {reference}: {error}"),
        }
    }

    fn show(&mut self, awaited: Vec<String>) {
        let news = awaited.iter().filter(|line| self.told.insert((*line).clone()));
        news.for_each(|line| tell(&safe(line)));
        self.awaited = awaited;
    }
}
