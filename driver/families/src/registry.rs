//! One instance of every family.

use std::sync::Arc;

use polydra_model::Family;

use crate::common::Shared;
use crate::family::{self, Flags, Settings};

/// One instance of every family. Its clones share the instances and their settings.
#[derive(Clone)]
pub struct Families {
    all: Vec<Arc<dyn Family>>,
    settings: Shared<Settings>,
}

impl Families {
    /// Creates the families with default settings. This reads nothing of the host.
    pub fn new(flags: &Flags) -> Self {
        let settings = Shared::default();
        Self { all: family::create_all(flags, &settings), settings }
    }

    /// The families, in the order in which a claim that fits several gets their devices.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Family>> {
        self.all.iter()
    }

    /// The family with this [name](Family::name), if there is one.
    pub fn named(&self, name: &str) -> Option<&Arc<dyn Family>> {
        self.iter().find(|family| family.name() == name)
    }

    /// The family of the device with this name, if there is one.
    pub fn of_device(&self, device: &str) -> Option<&Arc<dyn Family>> {
        self.iter().find(|family| polydra_model::is_of_family(device, family.name()))
    }

    /// Replaces the families' settings. They take effect with the next discovery.
    pub fn configure(&self, settings: &Settings) {
        *self.settings.lock() = settings.clone();
    }
}
