//! Kubernetes quantities as exact numbers, so that sums agree with the scheduler's.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};

use serde::Deserialize;

const ONE: i128 = 1_000_000_000;
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// In billionths, which is as fine as a quantity gets. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Amount(i128);

impl Amount {
    pub fn parse(text: &str) -> Option<Self> {
        let end = text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len());
        let (number, suffix) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let place = |all: &[&str]| all.iter().zip(0..).find(|own| *own.0 == suffix).map(|o| o.1);
        let (digits, exponent): (_, i64) = match (place(&BINARY), place(&DECIMAL)) {
            // Scaled down later, so the largest number would not stay the largest.
            (Some(place), _) if fraction.len() > 9 => {
                (digits.checked_mul(1024 << (10 * place))?, 0)
            }
            (Some(place), _) => (digits.saturating_mul(1024 << (10 * place)), 0),
            (_, Some(place)) => (digits, 3 * place - 9),
            _ => (digits, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()),
        };
        let shift = exponent + 9 - fraction.len() as i64;
        let scale = 10_i128.saturating_pow(shift.unsigned_abs().min(40) as u32);
        Some(Self(if shift < 0 { ceiling(digits, scale) } else { digits.saturating_mul(scale) }))
    }

    /// Rounded up.
    pub fn whole(self) -> i128 {
        ceiling(self.0, ONE)
    }

    /// The first of `min`, `min + step`, … that is no less, in whole units as the scheduler does it.
    pub fn up_to_step(self, min: Self, step: Self) -> Self {
        let step = step.whole().max(1);
        let steps = ceiling(self.whole() - min.whole(), step);
        Self((min.whole() + steps * step).saturating_mul(ONE))
    }

    /// The last of them that is no more.
    pub fn down_to_step(self, min: Self, step: Self) -> Self {
        let up = self.up_to_step(min, step);
        if up > self { up - step } else { up }
    }
}

fn ceiling(number: i128, divisor: i128) -> i128 {
    number / divisor + i128::from(number % divisor > 0)
}

impl TryFrom<String> for Amount {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not a quantity"))
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

/// Exact, in the largest unit that divides it.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = BINARY.iter().zip(1..).map(|(name, power)| (ONE << (10 * power), name));
        let decimal = DECIMAL.iter().zip(0..).map(|(name, power)| (1000_i128.pow(power), name));
        match binary.chain(decimal).filter(|(unit, _)| self.0 != 0 && self.0 % unit == 0).max() {
            Some((unit, name)) => write!(f, "{}{name}", self.0 / unit),
            None => f.write_str("0"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_exactly() {
        for (text, shown) in [
            ("1.5Gi", "1536Mi"),
            ("85899345920", "80Gi"),
            ("0.25", "250m"),
            ("12e3", "12k"),
            ("2E", "2E"),
            ("-3", "-3"),
            ("+.5Ki", "512"),
            ("1e-12", "1n"),
            ("0Mi", "0"),
        ] {
            assert_eq!(Amount::parse(text).unwrap().to_string(), shown, "{text}");
        }
        assert!(Amount::parse("1e2000000000") > Amount::parse("8Ei"));
        for text in ["", ".", "1GB", "Gi", "1.2.3", "1e", "é", "21.2565536184467440737095516160Gi"]
        {
            assert_eq!(Amount::parse(text), None, "{text}");
        }
    }
}
