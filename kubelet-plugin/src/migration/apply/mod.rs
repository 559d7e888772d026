//! Carries out what `plan` has decided.

mod adopted;
mod node;

use std::sync::Arc;

use kube::Client;
use tokio::sync::watch;

pub use node::change_migration_taint;

use super::plan::{Actions, Announcement};
use crate::args::Args;
use crate::engine::Engine;
use crate::state::events::{Event, Events};
use crate::state::send_if_different;
use crate::state::serving::Serving;
use adopted::AdoptedNames;
use node::NodeEditor;

/// Everything that the reconciler changes, other than `serving.json`.
pub struct Applier {
    serving: watch::Sender<Serving>,
    events: Events,
    node_editor: NodeEditor,
    adopted_names: AdoptedNames,
}

impl Applier {
    pub fn new(
        args: &Args,
        client: Client,
        engine: Arc<Engine>,
        serving: watch::Sender<Serving>,
        events: Events,
    ) -> Self {
        let adopted_names = AdoptedNames::new(args, engine);
        Self { serving, events, node_editor: NodeEditor::new(client), adopted_names }
    }

    /// Returns what the rest of the agent is acting on.
    pub(super) fn serving(&self) -> Serving {
        self.serving.borrow().clone()
    }

    /// Makes the rest of the agent act on `serving`.
    pub(super) fn publish(&self, serving: Serving) {
        send_if_different(&self.serving, serving);
    }

    /// Returns a message for each action that failed. The next pass asks for those again.
    pub(super) async fn apply(&mut self, actions: Actions) -> Vec<String> {
        for announcement in actions.announcements {
            self.events.send(event(announcement));
        }
        self.publish(actions.serving.clone());
        let mut failures = Vec::from_iter(self.node_editor.apply(&actions.node_edits).await);
        if let Some(snapshot) = actions.adopt_names_from {
            failures.extend(self.adopted_names.update(&snapshot, &actions.serving).await);
        }
        failures
    }
}

fn event(announcement: Announcement) -> Event {
    let message = announcement.to_string();
    match announcement {
        Announcement::ModeChanged(_) => Event::normal("ModeChanged", message),
        Announcement::Fenced(_) => Event::warning("RivalFenced", message),
        Announcement::ServingChanged(_) => Event::normal("ServingChanged", message),
    }
}
