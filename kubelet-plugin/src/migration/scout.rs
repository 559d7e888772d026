//! Looks for rivals, each sign as often as it is worth.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use kube::Client;
use polydra_families::Families;
use polydra_model::{Family, Labels};
use polydra_slices::{ApiError, Pool};
use tokio::time::{Instant, timeout};

use super::census::Census;
use super::rivals::{self, Selecting, Signs};
use crate::args::Args;
use crate::device_plugin::holding::{PodFacts, Survey};
use crate::engine::checkpoint::DraCheckpoint;
use crate::state::node::NodeFacts;
use crate::state::pacer::Pacer;
use crate::state::serving::{Role, Stored};

const AT_REST: Duration = Duration::from_secs(300);
const WHILE_FAILING: Duration = Duration::from_secs(30);
const LIST_DEADLINE: Duration = Duration::from_secs(10);
/// A plugin registers within this of making its socket.
const REGISTERS_WITHIN: Duration = Duration::from_secs(6);
/// For how long a pod that a rival admitted counts as a sign of that rival.
const INTRUSION: Duration = Duration::from_secs(10);

/// The node's labels and the vendors' pods, a change of which may be one of who selects the node.
type Cue = (Labels, Vec<(String, bool)>);

pub struct Scout {
    client: Client,
    families: Families,
    socket_dir: PathBuf,
    checkpoint: DraCheckpoint,
    cue: Cue,
    pace: Pacer,
    /// From the last list that succeeded.
    daemon_sets: Vec<Selecting>,
    /// Why the latest list failed, if it did.
    list_failure: Option<ApiError>,
    /// The drivers of the claims that the kubelet has prepared.
    preparing: BTreeSet<String>,
    sockets: BTreeMap<String, (i64, i64)>,
    /// Each pod and resource that another plugin answered, and when, if we were serving by then.
    admitted: Option<BTreeMap<(String, String), Option<Instant>>>,
    /// Until when a rival may be about to register.
    alert_until: Instant,
    /// Whether a rival's socket closed between the last two looks.
    has_rival_left: bool,
}

impl Scout {
    pub fn new(args: &Args, client: Client, families: Families) -> Self {
        Self {
            client,
            families,
            socket_dir: args.device_plugin_dir.clone(),
            checkpoint: DraCheckpoint::new(args.node_root(), &args.kubelet_dir),
            cue: Cue::default(),
            pace: Pacer::up_to(AT_REST),
            preparing: BTreeSet::new(),
            daemon_sets: Vec::new(),
            list_failure: None,
            sockets: BTreeMap::new(),
            admitted: None,
            alert_until: Instant::now(),
            has_rival_left: false,
        }
    }

    pub async fn look(&mut self, node: &NodeFacts, pods: &[PodFacts], is_waiting: bool) {
        let rivals = pods.iter().filter(|pod| !pod.rival_of.is_empty());
        let cue =
            (node.labels.clone(), rivals.map(|pod| (pod.uid.clone(), pod.will_leave)).collect());
        let has_changed = std::mem::replace(&mut self.cue, cue) != self.cue;
        if self.list_failure.is_some() {
            self.pace.limit(WHILE_FAILING);
        } else if !is_waiting {
            self.pace.rest();
        }
        let is_due = if has_changed {
            self.pace.start_over(Instant::now());
            true
        } else {
            self.pace.take_turn(Instant::now())
        };
        if is_due || is_waiting {
            self.preparing = self.checkpoint.drivers().unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot tell which drivers have claims prepared");
                BTreeSet::new()
            });
        }
        if is_due {
            let list =
                timeout(LIST_DEADLINE, rivals::daemon_sets(&self.client, node, &self.families));
            match list.await.unwrap_or_else(|_| Err(ApiError::Unreachable("timed out".into()))) {
                Ok(daemon_sets) => (self.daemon_sets, self.list_failure) = (daemon_sets, None),
                Err(error) => {
                    if self.list_failure.replace(error).is_none() {
                        self.pace.hurry();
                    }
                }
            }
        }
        let sockets = rivals::live_sockets(&self.socket_dir, &self.families);
        if sockets.iter().any(|(name, made)| self.sockets.get(name) != Some(made)) {
            self.alert_until = Instant::now() + REGISTERS_WITHIN;
        }
        self.has_rival_left = self.sockets.keys().any(|name| !sockets.contains_key(name));
        self.sockets = sockets;
    }

    pub fn note_admissions(&mut self, survey: &Survey, stored: &Stored) {
        let mut now = BTreeMap::new();
        // Only the checkpoint shows whose an answer was.
        for (own, _) in survey.foreign().filter(|(own, _)| own.is_stored) {
            let key = (own.pod_uid.clone(), own.admission.resource.clone());
            let is_served = self.families.iter().any(|family| {
                stored.role(family.name()) == Some(Role::Serving)
                    && family.vendor_stack().is_some_and(|stack| stack.has_resource(&key.1))
            });
            let time = self.admitted.as_ref().and_then(|before| match before.get(&key) {
                Some(time) => *time,
                None if is_served => Some(Instant::now()),
                None => None,
            });
            self.alert_until =
                self.alert_until.max(time.map_or(self.alert_until, |time| time + REGISTERS_WITHIN));
            now.insert(key, time);
        }
        if survey.gaps.is_empty() {
            self.admitted = Some(now);
        }
    }

    pub fn is_alert(&self) -> bool {
        Instant::now() < self.alert_until
    }

    /// Whether the kubelet may have a rival's list. A newer kubelet keeps it after the rival has gone.
    pub fn has_rival_moved(&self) -> bool {
        self.is_alert() || self.has_rival_left
    }

    pub fn problem(&self) -> Option<String> {
        Some(format!(
            "cannot list DaemonSets to look for vendors' plugins: {}",
            self.list_failure.as_ref()?
        ))
    }

    /// `pools` are the node's slices, if they are known.
    pub fn signs(
        &self,
        family: &dyn Family,
        node: &NodeFacts,
        pools: Option<&[Pool]>,
        census: &Census,
        stored: &Stored,
    ) -> Signs {
        let Some(stack) = family.vendor_stack() else { return Signs::default() };
        let name = family.name();
        let is_ours = stored.role(name).is_some_and(|role| role != Role::Off);
        let daemon_sets =
            self.daemon_sets.iter().filter(|own| own.family == name && (own.has_pods || !is_ours));
        // The survey's pods come first, so that a rival counts until a survey has seen all it admitted.
        let pods = census.survey().map_or_else(|| census.pods(), |survey| survey.pods.clone());
        let pods = pods.iter().filter(|pod| pod.rival_of.contains(&name));
        let drivers = pools.into_iter().flatten().map(|pool| &pool.driver).chain(&self.preparing);
        let is_theirs = |(resource, count): &(&String, &u64)| {
            stack.has_resource(resource)
                && !stored.listed.contains(*resource)
                && (**count > 0 || !stored.ever_listed.contains(*resource))
        };
        let intruders = self.admitted.iter().flatten().filter(|((_, resource), time)| {
            stack.has_resource(resource) && time.is_some_and(|time| time.elapsed() < INTRUSION)
        });
        let pod_name = |uid: &String| {
            let holding = census.survey()?.holdings.get(uid)?;
            Some(format!("{}/{}", holding.namespace, holding.name))
        };
        Signs {
            daemon_sets: daemon_sets.map(|own| own.name.clone()).collect(),
            pods: pods
                .map(|pod| (format!("{}/{}", pod.namespace, pod.name), pod.will_leave))
                .collect(),
            sockets: self.sockets.keys().filter(|name| stack.has_socket(name)).cloned().collect(),
            dra_drivers: BTreeSet::from_iter(
                drivers.filter(|own| stack.dra_drivers.contains(&own.as_str())).cloned(),
            ),
            resources: node
                .allocatable
                .iter()
                .filter(is_theirs)
                .map(|(name, count)| (name.clone(), *count))
                .collect(),
            intruders: intruders.filter_map(|((uid, _), _)| pod_name(uid)).collect(),
            is_partial: self.list_failure.is_some() || pools.is_none() || census.are_pods_unknown(),
        }
    }
}
