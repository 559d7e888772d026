//! The implementation and the price of a device in its claim's AcceleratorClass.
//!
//! A class is read only while the node has a holder of it. A watch would send every change of the
//! class's status to every node.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use polydra_api::classes::{Attributes, Spec, Variant};
use polydra_model::Device;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout};

use crate::engine::read_class;
use crate::state::dra_api::DraApi;

const REFRESH_INTERVAL: Duration = Duration::from_secs(5 * 60);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// Changes of holders are not counted during a read.
const READ_DEADLINE: Duration = Duration::from_secs(2);

/// What a holder's time is counted under. A name that does not apply or is not known is empty.
#[derive(Default)]
pub struct Terms {
    pub class: String,
    pub implementation: String,
    pub price_per_hour: Option<f64>,
}

struct Entry {
    /// `None` if there is no such class, or it has never been read.
    spec: Option<Spec>,
    due_at: Instant,
    is_in_use: bool,
}

pub struct Prices {
    dra: DraApi,
    /// By the name of the AcceleratorClass.
    classes: BTreeMap<String, Entry>,
}

impl Prices {
    pub fn new(dra: DraApi) -> Self {
        Self { dra, classes: BTreeMap::new() }
    }

    /// Reads the classes behind these DeviceClasses, unless they were read a short while ago.
    pub async fn read(&mut self, device_classes: impl Iterator<Item = &str>) {
        let names = device_classes.filter_map(Variant::parse).map(|(class, _)| class);
        let (names, now) =
            (BTreeSet::from_iter(names.filter(|name| !name.is_empty())), Instant::now());
        self.classes.retain(|name, entry| {
            entry.is_in_use = names.contains(name.as_str());
            entry.is_in_use || entry.due_at > now
        });
        for name in names {
            let unread = Entry { spec: None, due_at: now, is_in_use: true };
            let entry = self.classes.entry(name.into()).or_insert(unread);
            if entry.due_at > now {
                continue;
            }
            match spec_of(&self.dra, name).await {
                Ok(spec) => (entry.spec, entry.due_at) = (spec, now + REFRESH_INTERVAL),
                Err(error) => {
                    tracing::warn!(class = name, %error, "cannot read its prices");
                    entry.due_at = now + RETRY_INTERVAL;
                }
            }
        }
    }

    /// Waits until a class that is in use should be read again.
    pub async fn outdated(&self) {
        let in_use = self.classes.values().filter(|entry| entry.is_in_use);
        match in_use.map(|entry| entry.due_at).min() {
            Some(due_at) => sleep_until(due_at).await,
            None => pending().await,
        }
    }

    /// A DeviceClass that no AcceleratorClass has generated counts under its own name.
    pub fn terms(&self, device_class: &str, device: Option<&Device>) -> Terms {
        let (class, variant) =
            Variant::parse(device_class).unwrap_or((device_class, Variant::Whole));
        let spec = self.classes.get(class).and_then(|entry| entry.spec.as_ref());
        let attributes = device.map(Attributes::from).unwrap_or_default();
        let found = spec.and_then(|spec| spec.implementation_for(variant, &attributes));
        Terms {
            class: class.into(),
            implementation: found.map(|found| found.name.clone()).unwrap_or_default(),
            price_per_hour: found.and_then(|found| found.price_per_hour),
        }
    }
}

/// Reads only the parts of the spec that choose an implementation, since others may be too new.
async fn spec_of(dra: &DraApi, name: &str) -> Result<Option<Spec>> {
    let api = dra.borrow().clone()?.api;
    let Some(class) = timeout(READ_DEADLINE, read_class(&api, name)).await?? else {
        return Ok(None);
    };
    let mut spec = class.get("spec").cloned().unwrap_or_else(|| json!({}));
    if let Value::Object(fields) = &mut spec {
        fields.retain(|field, _| ["capabilities", "implementations"].contains(&field.as_str()));
    }
    Ok(Some(serde_json::from_value(spec)?))
}
