//! Kubernetes quantities, multiplied without changing their unit.

use std::fmt;

use anyhow::{Context, Result};

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

#[derive(Clone, Debug)]
pub struct Quantity {
    digits: u128,
    /// How many of the digits follow the point.
    places: usize,
    suffix: String,
    /// Near enough to compare by.
    value: f64,
}

impl Quantity {
    pub fn parse(text: &str) -> Result<Self> {
        let read = || {
            let text = text.strip_prefix('+').unwrap_or(text);
            let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
            let (number, suffix) = text.split_at(end);
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let power = |all: &[&str], first| {
                all.iter().zip(first..).find(|own| *own.0 == suffix).map(|own| own.1)
            };
            let exponent = || suffix.strip_prefix(['e', 'E'])?.parse().ok();
            let unit = (power(&BINARY, 1).map(|power| 1024_f64.powi(power)))
                .or(power(&DECIMAL, -3).map(|power| 1000_f64.powi(power)))
                .or(exponent().map(|power| 10_f64.powi(power)))?;
            Some(Self {
                digits: format!("{whole}{fraction}").parse::<u64>().ok()?.into(),
                places: fraction.len(),
                suffix: suffix.into(),
                value: number.parse::<f64>().ok()? * unit,
            })
        };
        read().with_context(|| format!("{text:?} is not a quantity such as 8, 500m or 64Gi"))
    }

    pub fn times(self, count: u32) -> Self {
        let digits = self.digits.saturating_mul(count.into());
        Self { digits, value: self.value * f64::from(count), ..self }
    }

    pub fn exceeds(&self, other: &Self) -> bool {
        self.value > other.value * (1.0 + 1e-12)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.digits.to_string();
        let digits = "0".repeat((self.places + 1).saturating_sub(digits.len())) + &digits;
        let (whole, fraction) = digits.split_at(digits.len() - self.places);
        match fraction.trim_end_matches('0') {
            "" => write!(f, "{whole}{}", self.suffix),
            fraction => write!(f, "{whole}.{fraction}{}", self.suffix),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_exact_and_keeps_its_unit() {
        for (text, product) in [
            ("12", "36"),
            ("0.1", "0.3"),
            ("1.5Gi", "4.5Gi"),
            ("250m", "750m"),
            ("1e3", "3e3"),
            (".05", "0.15"),
            ("2E", "6E"),
        ] {
            assert_eq!(Quantity::parse(text).unwrap().times(3).to_string(), product);
        }
        for text in ["", ".", "-1", "1GB", "1 Gi", "1.2.3", "Gi", "1e", "é", &"9".repeat(30)] {
            assert!(Quantity::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn amounts_compare_across_units() {
        let of = |text| Quantity::parse(text).unwrap();
        assert!(of("1Gi").exceeds(&of("1G")) && of("1").exceeds(&of("999m")));
        assert!(!of("0.1").times(3).exceeds(&of("300m")));
    }
}
