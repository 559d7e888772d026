//! How the tables spell a device's facts.

use polydra_api::node_status::{HealthState, Repair};

use super::device::{Api, Device, GIB, Holder};
use crate::terminal::{self, Cell, Tone};

pub const UNKNOWN: &str = "unknown";
/// How many items of a list are shown without `-o wide`.
const SHOWN: usize = 3;

/// A table of devices. Where there are none, it says so on standard error and is empty.
pub fn device_table(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<Cell>>) -> String {
    if rows.len() == 0 {
        terminal::tell("No devices found.");
        return String::new();
    }
    terminal::table(headings, rows)
}

/// A number of devices, with up to two decimals for shares and partitions. A tiny share is never
/// rounded to 0.
pub fn number(devices: f64) -> String {
    if devices > 1e-6 && devices < 0.005 {
        return "<0.01".into();
    }
    format!("{devices:.2}").trim_end_matches('0').trim_end_matches('.').into()
}

/// A count with its noun, such as `1 node` and `2 nodes`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Lists the first few items and how many more there are, or all of them if `wide`.
pub fn first_few(all: impl IntoIterator<Item = impl AsRef<str>>, wide: bool) -> String {
    let mut all = all.into_iter();
    let shown = all.by_ref().take(if wide { usize::MAX } else { SHOWN });
    let shown = shown.map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    match all.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn or_unknown(text: Option<impl Into<String>>) -> Cell {
    let known = text.map(Into::into).filter(|text: &String| !text.is_empty());
    known.map_or_else(|| Tone::Faint.cell(UNKNOWN), Cell::from)
}

impl Holder<'_> {
    /// Names its pods, or its claim while that has no pod.
    pub fn who(&self, wide: bool) -> String {
        match (self.pods.as_slice(), self.claim) {
            ([], "") => "a pod that is being admitted".into(),
            ([], claim) => format!("{}/{claim}", self.namespace),
            (pods, _) => {
                first_few(pods.iter().map(|pod| format!("{}/{pod}", self.namespace)), wide)
            }
        }
    }

    fn text(&self, device: &Device, wide: bool) -> String {
        let is_partial = self.parts.is_empty() && !self.admin_access && self.amount != device.count;
        let details = [
            (self.pods.is_empty() && !self.claim.is_empty()).then(|| "claim".into()),
            (wide && !self.pods.is_empty() && !self.claim.is_empty())
                .then(|| format!("claim {}", self.claim)),
            is_partial.then(|| number(self.amount)),
            self.memory_used_bytes.zip(self.memory_limit_bytes).map(|(used, limit)| {
                format!("{:.1}/{:.1}Gi", used as f64 / GIB, limit as f64 / GIB)
            }),
            (!self.parts.is_empty()).then(|| self.parts.join("+")),
            self.admin_access.then(|| "admin".into()),
            (self.prepared == Some(false)).then(|| "not prepared".into()),
        ];
        match details.into_iter().flatten().collect::<Vec<_>>().join(", ").as_str() {
            "" => self.who(wide),
            details => format!("{} ({details})", self.who(wide)),
        }
    }
}

impl Device<'_> {
    pub fn name_text(&self) -> String {
        if self.count == 1.0 {
            self.name.into()
        } else {
            format!("{} x{}", self.name, number(self.count))
        }
    }

    /// The model, with the profile if the device is a static partition.
    pub fn model_text(&self) -> String {
        let model = if self.model.is_empty() { UNKNOWN } else { self.model };
        let profile = self.attributes.text("partition");
        let is_on_demand =
            || self.slice_entries.iter().any(|entry| !entry.consumes_counters.is_empty());
        if profile.is_empty() || is_on_demand() {
            model.into()
        } else {
            format!("{model} {profile}")
        }
    }

    pub fn health_cell(&self) -> Cell {
        match (self.health.state.known(), self.health.reason.as_str()) {
            (Some(HealthState::Healthy), _) => Tone::Good.cell("Healthy"),
            (Some(HealthState::Unhealthy), _) if self.count > 1.0 && self.allocatable > 0.0 => {
                Tone::Bad.cell(format!("{} Unhealthy", number(self.count - self.allocatable)))
            }
            (Some(HealthState::Unhealthy), _)
                if let Some(Repair { needs, .. }) = self.repair
                    && !needs.is_empty() =>
            {
                Tone::Bad.cell(format!("Unhealthy (needs {needs})"))
            }
            (Some(HealthState::Unhealthy), "") => Tone::Bad.cell("Unhealthy"),
            (Some(HealthState::Unhealthy), reason) => {
                Tone::Bad.cell(format!("Unhealthy ({reason})"))
            }
            _ => Tone::Faint.cell(self.health.state.as_str()),
        }
    }

    pub fn api_text(&self) -> String {
        match (self.api, self.theirs == Some(true)) {
            (Api::Dra, false) => "DRA".into(),
            (Api::Dra, true) => format!("DRA (theirs: {})", self.driver),
            (Api::DevicePlugin, false) => "plugin".into(),
            (Api::DevicePlugin, true) => "plugin (theirs)".into(),
            (Api::None, _) if self.excluded => "excluded".into(),
            (Api::None, _) => "none".into(),
        }
    }

    /// Names the holders, and says how much is left.
    fn holders_text(&self, wide: bool) -> String {
        let holders = first_few(self.holders.iter().map(|holder| holder.text(self, wide)), wide);
        let rest = match self.free() {
            _ if let Some(cordon) = self.cordon => cordon.describe(),
            _ if self.holders_hidden && holders.is_empty() => UNKNOWN.into(),
            _ if self.holders_hidden => format!("others {UNKNOWN}"),
            0.0 => return holders,
            free if free == self.count => "free".into(),
            free => format!("{} free", number(free)),
        };
        if holders.is_empty() { rest } else { format!("{holders}, {rest}") }
    }

    pub fn holders_cell(&self, wide: bool) -> Cell {
        let tone = if self.free() == self.count { Tone::Good } else { Tone::Plain };
        tone.cell(self.holders_text(wide))
    }
}
