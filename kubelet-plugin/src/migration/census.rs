//! When the holders of the plugin's devices are surveyed.

use std::sync::Arc;
use std::time::Duration;

use polydra_api::node_status::Mode;
use polydra_model::describe;
use tokio::time::Instant;

use super::{Serving, Stored};
use crate::device_plugin::holding::{PodFacts, Survey, Surveyor};
use crate::state::sources::Sources;
use polydra_ledger::HolderKind;

/// Between surveys, unless a pod or the ledger has changed within that time.
const AT_REST: Duration = Duration::from_secs(10);
/// How long a pod that was deleted by force is watched closely.
const LINGERING: Duration = Duration::from_secs(60);

pub struct Census {
    surveyor: Arc<Surveyor>,
    /// `None` while nothing here has to do with a device plugin.
    last: Option<(Instant, Result<Survey, String>)>,
    pods: Option<polydra_slices::Mirror<PodFacts>>,
    stirred: Instant,
}

impl Census {
    pub fn new(surveyor: Arc<Surveyor>) -> Self {
        Self { surveyor, last: None, pods: None, stirred: Instant::now() }
    }

    pub fn stir(&mut self) {
        self.stirred = Instant::now();
    }

    /// Starts to watch the node's pods if a survey will need them. Returns whether it will.
    pub fn prepare(&mut self, sources: &Sources, stored: &Stored, wanted_mode: Mode) -> bool {
        let holders = sources.holders.borrow();
        let has_key = |resource| sources.node.borrow().allocatable.contains_key(resource);
        let is_plugin = [wanted_mode, stored.mode].contains(&Mode::DevicePlugin);
        let is_needed = (is_plugin && !stored.families.is_empty())
            || holders.values().flatten().any(|own| HolderKind::of(&own.uid) != HolderKind::Claim)
            || stored.families.values().any(|record| record.vendor_seen)
            || stored.device_apis.values().any(|side| *side == Mode::DevicePlugin)
            || !stored.listed.is_empty()
            || stored.ever_listed.iter().any(has_key);
        if is_needed {
            self.pods.get_or_insert_with(|| self.surveyor.pods());
        } else {
            self.last = None;
        }
        is_needed
    }

    pub async fn take(&mut self, serving: &Serving, is_urgent: bool) {
        let closely = if serving.hidden.is_empty() { AT_REST } else { LINGERING };
        let is_stale = self.last.as_ref().is_none_or(|(time, _)| time.elapsed() > AT_REST);
        if is_urgent || is_stale || self.stirred.elapsed() < closely {
            let survey = self.surveyor.survey().await.map_err(|error| describe(error.as_ref()));
            self.last = Some((Instant::now(), survey));
        }
    }

    pub fn survey(&self) -> Option<&Survey> {
        self.last.as_ref()?.1.as_ref().ok()
    }

    /// Why the last survey is not the whole truth.
    pub fn gap(&self) -> Option<String> {
        match &self.last.as_ref()?.1 {
            Ok(survey) => survey.gaps.first().cloned(),
            Err(error) => Some(error.clone()),
        }
    }

    pub fn pods(&self) -> Vec<PodFacts> {
        let pods = self.pods.as_ref().and_then(|pods| pods.borrow().clone());
        pods.unwrap_or_default().into_values().collect()
    }

    /// Whether the pods are needed, and [`Self::pods`] may be out of date.
    pub fn are_pods_unknown(&self) -> bool {
        let is_unlisted = self.pods.as_ref().is_some_and(|pods| pods.borrow().is_none());
        is_unlisted || self.surveyor.is_pod_watch_down()
    }

    pub async fn pods_changed(&mut self) -> Option<()> {
        self.pods.as_mut()?.changed().await.ok()
    }
}
