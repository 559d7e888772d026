//! The series of one scrape. They are made anew each time, so none outlives what it describes.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

pub type Labels = Vec<(&'static str, String)>;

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
    /// Values with the same labels are added up.
    pub fn gauge(&mut self, name: &'static str, help: &'static str, series: impl Series) {
        self.add(name, help, MetricType::Gauge, series);
    }

    /// Its name gets `_total`.
    pub fn counter(&mut self, name: &'static str, help: &'static str, series: impl Series) {
        self.add(name, help, MetricType::Counter, series);
    }

    fn add(&mut self, name: &'static str, help: &'static str, kind: MetricType, all: impl Series) {
        let mut series = BTreeMap::new();
        for (labels, value) in all.into_iter().filter(|(_, value)| value.is_finite()) {
            *series.entry(labels).or_default() += value;
        }
        self.0.push(Metric { name, help, kind, series });
    }

    /// The series of one metric, as the values of these labels and its own.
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

pub trait Series: IntoIterator<Item = (Labels, f64)> {}
impl<T: IntoIterator<Item = (Labels, f64)>> Series for T {}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Metric { name, help, kind, series } in &self.0 {
            let mut metric = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let mut one = metric.encode_family(labels)?;
                match kind {
                    MetricType::Counter => one.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    _ if *value == *value as i64 as f64 => one.encode_gauge(&(*value as i64))?,
                    _ => one.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
