//! The figures, each beside its target.

use std::process::ExitCode;

#[derive(Default)]
pub struct Report {
    missed: usize,
}

impl Report {
    pub fn add(&mut self, measure: &str, (value, most): (f64, f64), unit: &str, detail: &str) {
        let is_met = value <= most;
        self.missed += usize::from(!is_met);
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("{measure:<34} {value:>7.2} {unit:<2}  at most {most:<4} {verdict:<6}  {detail}");
    }

    pub fn finish(self) -> ExitCode {
        println!("Targets missed: {}", self.missed);
        if self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// Durations in milliseconds, sorted.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, milliseconds: f64) {
        self.0.insert(self.0.partition_point(|other| *other < milliseconds), milliseconds);
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    fn percentile(&self, percent: usize) -> f64 {
        self.0.get(self.0.len() * percent / 100).copied().unwrap_or(f64::NAN)
    }
}

impl std::fmt::Display for Samples {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:.2} ms (p90 {:.2})", self.median(), self.percentile(90))
    }
}
