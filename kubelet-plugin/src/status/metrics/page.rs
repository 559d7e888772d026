//! The series of one scrape.
//!
//! Each scrape builds a new page, so no series outlives the device or the pod that it describes.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// The names and values of a series' labels.
pub type Labels = Vec<(&'static str, String)>;

/// Returns `base` followed by `more`.
pub fn labels<const N: usize>(base: &Labels, more: [(&'static str, &str); N]) -> Labels {
    base.iter().cloned().chain(more.map(|(name, value)| (name, value.to_owned()))).collect()
}

#[derive(Debug, Default)]
pub struct Page(Vec<Metric>);

#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: BTreeMap<Labels, f64>,
}

impl Page {
    /// Adds a gauge. Values with the same labels are summed, and those that are not finite dropped.
    pub fn gauge(&mut self, name: &'static str, help: &'static str, series: impl Series) {
        self.add(name, help, MetricType::Gauge, series);
    }

    /// Adds a counter, like [`Self::gauge`]. The encoder appends `_total` to its name.
    pub fn counter(&mut self, name: &'static str, help: &'static str, series: impl Series) {
        self.add(name, help, MetricType::Counter, series);
    }

    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        kind: MetricType,
        samples: impl Series,
    ) {
        let mut series = BTreeMap::new();
        for (labels, value) in samples.into_iter().filter(|(_, value)| value.is_finite()) {
            *series.entry(labels).or_default() += value;
        }
        self.0.push(Metric { name, help, kind, series });
    }

    /// Returns one line for each series of a metric: the values of these labels, then the sample.
    #[cfg(test)]
    pub fn show(&self, name: &str, shown: &[&str]) -> Vec<String> {
        let metric = self.0.iter().find(|metric| metric.name == name).unwrap();
        let line = |(labels, value): (&Labels, &f64)| {
            let labels = labels.iter().filter(|(name, _)| shown.contains(name));
            format!("{} {value}", Vec::from_iter(labels.map(|(_, text)| &**text)).join(","))
        };
        metric.series.iter().map(line).collect()
    }
}

/// The samples of one metric, each with its labels.
pub trait Series: IntoIterator<Item = (Labels, f64)> {}
impl<T: IntoIterator<Item = (Labels, f64)>> Series for T {}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Metric { name, help, kind, series } in &self.0 {
            let mut metric = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let mut sample = metric.encode_family(labels)?;
                match kind {
                    MetricType::Counter => {
                        sample.encode_counter::<NoLabelSet, _, f64>(value, None)?
                    }
                    // A whole number is written as `1` and not as `1.0`.
                    _ if *value == *value as i64 as f64 => sample.encode_gauge(&(*value as i64))?,
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
