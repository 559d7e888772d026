//! An allocation record as an event and as a line of a log.

use std::collections::BTreeMap;
use std::io::{self, Write};

use polydra_kubernetes::Event;
use serde_json::json;

use super::record::{ANNOTATION, DeviceRecord, REASON, Record};

impl Record {
    /// The pod's event that carries the record. It is a warning if anything is missing.
    pub fn event(&self) -> Event {
        let event = match self.missing.is_empty() {
            true => Event::normal(REASON, summary(self)),
            false => Event::warning(REASON, summary(self)),
        };
        Event {
            key: Some(format!("{}/{}", self.container, self.image_digest)),
            annotations: [(ANNOTATION.into(), json!(self).to_string())].into(),
            ..event
        }
    }

    /// Writes the record to standard output as one line of JSON. Nothing else may go there.
    pub fn print(&self) -> io::Result<()> {
        let mut line = json!(self);
        line.as_object_mut().map(|fields| fields.insert("kind".into(), REASON.into()));
        writeln!(io::stdout(), "{line}")
    }
}

/// The event's message, for `kubectl describe`. Devices that are alike are counted.
fn summary(record: &Record) -> String {
    let mut alike = BTreeMap::<_, usize>::new();
    for device in &record.devices {
        *alike.entry(describe(device)).or_default() += 1;
    }
    let Record { container, image, image_digest, node, .. } = record;
    let start = format!("container {container} started {image} ({image_digest}) on {node}");
    let devices = alike.iter().map(|(kind, count)| format!("{count} × {kind}"));
    let missing = record.missing.iter().map(|what| format!("unknown: {what}"));
    Vec::from_iter([start].into_iter().chain(devices).chain(missing)).join("; ")
}

fn describe(device: &DeviceRecord) -> String {
    let facts = [
        ("model", &device.model),
        ("partition", &device.partition),
        ("class", &device.class),
        ("implementation", &device.implementation),
        ("runtime", &device.runtime),
        ("driver", &device.driver_version),
        ("firmware", &device.firmware_version),
        ("stack", &device.stack),
    ];
    let known = facts.iter().filter(|(_, value)| !value.is_empty());
    let known = known.map(|(name, value)| format!("{name} {value}"));
    let share = device.share.iter().map(|(unit, amount)| format!("{amount} of its {unit}"));
    let limits = device.limits.map(crate::describe_limits);
    Vec::from_iter(known.chain(share).chain(limits)).join(", ")
}
