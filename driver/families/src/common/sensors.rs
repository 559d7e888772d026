//! The files in which the kernel shows any device's state and sensors.

use std::path::{Path, PathBuf};

use polydra_model::Reading;
use polydra_model::host::{entry_names, fact};
use polydra_model::pci::Function;

/// A failed register read gives all ones, which is far outside this range.
const PLAUSIBLE_CELSIUS: std::ops::Range<f64> = -100.0..200.0;

/// The number in a file, or `None` if it cannot be read.
pub fn count(path: &Path) -> Option<u64> {
    fact(path)?.parse().ok()
}

/// The sum of the counts. It is `None` if there are none, or if one is unknown.
pub fn total(counts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    counts.into_iter().reduce(|a, b| a?.checked_add(b?))?
}

/// Whether reading the sensors of the device in `dir` would wake it.
pub fn sleeps(dir: &Path) -> bool {
    let state = fact(&dir.join("power/runtime_status"));
    matches!(state.as_deref(), Some("suspended" | "suspending"))
}

/// Reads a temperature from a file in thousandths of a degree.
pub fn celsius(path: &Path) -> Option<f64> {
    let millidegrees: i32 = fact(path)?.parse().ok()?;
    Some(f64::from(millidegrees) / 1e3).filter(|degrees| PLAUSIBLE_CELSIUS.contains(degrees))
}

/// Adds the number in a file to the raw counters, and returns it.
pub fn read_raw(reading: &mut Reading, name: &str, path: &Path) -> Option<u64> {
    let value = count(path)?;
    reading.raw.insert(name.to_owned(), value as f64);
    Some(value)
}

/// What the kernel shows of a function, whatever its driver.
pub fn of_any(function: &Function) -> Reading {
    let (asleep, processes) = (sleeps(&function.dir), vfio_users(function));
    let hwmon = if asleep { Hwmon::default() } else { Hwmon::of(&function.dir) };
    Reading {
        asleep,
        processes,
        temperature_celsius: hwmon.celsius(&[]),
        power_watts: hwmon.watts(),
        energy_joules: hwmon.joules(&[]),
        ..Reading::default()
    }
}

/// How many processes use a function on `vfio-pci`. That driver enables a function while it is
/// open, and its group admits one process.
pub fn vfio_users(function: &Function) -> Option<u32> {
    let enabled = function.is_bound_to(&["vfio-pci"]).then(|| count(&function.dir.join("enable")));
    Some((enabled?? > 0).into())
}

/// The files of a device's hardware monitors.
#[derive(Default)]
pub struct Hwmon(Vec<PathBuf>);

impl Hwmon {
    pub fn of(device: &Path) -> Self {
        let entries = |dir: PathBuf| entry_names(&dir).into_iter().map(move |name| dir.join(name));
        Self(entries(device.join("hwmon")).flat_map(entries).collect())
    }

    /// The temperature of the first sensor with one of these labels that answers, or else of the
    /// hottest.
    pub fn celsius(&self, labels: &[&str]) -> Option<f64> {
        let hottest =
            || self.files("temp", "input").flat_map(|file| celsius(file)).reduce(f64::max);
        self.labelled("temp", labels).find_map(|file| celsius(file)).or_else(hottest)
    }

    pub fn watts(&self) -> Option<f64> {
        let mut files = self.files("power", "average").chain(self.files("power", "input"));
        Some(files.find_map(|file| count(file))? as f64 / 1e6)
    }

    /// The energy of the first channel with one of these labels, or else of the first channel. It
    /// never falls back to another when a read fails, because that count would look like a jump.
    pub fn joules(&self, labels: &[&str]) -> Option<f64> {
        let file = self.labelled("energy", labels).chain(self.files("energy", "input")).next()?;
        Some(count(file)? as f64 / 1e6)
    }

    /// The files of one kind and item, such as `temp2_input` for `temp` and `input`.
    fn files(&self, kind: &str, item: &str) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter(move |file| {
            let name = file.file_name().and_then(|name| name.to_str()?.strip_prefix(kind));
            name.and_then(|name| name.split_once('_')).is_some_and(|(_, rest)| rest == item)
        })
    }

    fn labelled(&self, kind: &str, labels: &[&str]) -> impl Iterator<Item = &PathBuf> {
        let label_of = |input: &Path| {
            let channel = input.file_name()?.to_str()?.strip_suffix("input")?;
            fact(&input.with_file_name(format!("{channel}label")))
        };
        labels.iter().filter_map(move |label| {
            self.files(kind, "input").find(|file| label_of(file).as_deref() == Some(*label))
        })
    }
}
