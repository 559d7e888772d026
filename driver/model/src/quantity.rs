//! Kubernetes quantities, such as `500m` and `80Gi`, as exact numbers.
//!
//! [`Quantity`] is the value, for sums and comparisons that agree with the scheduler's.
//! [`WrittenQuantity`] also remembers the unit, for output that a person compares with the input.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::Deserialize;

/// Kubernetes keeps nine decimal places of a quantity.
const PLACES: u8 = 9;
const ONE: i128 = 10_i128.pow(PLACES as u32);

/// Each binary suffix with its power of two.
const BINARY: [(&str, u32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// Each decimal suffix with its power of ten.
#[rustfmt::skip]
const DECIMAL: [(&str, i32); 10] = [
    ("n", -9), ("u", -6), ("m", -3), ("", 0),
    ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18),
];

/// The text is not a Kubernetes quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity")]
pub struct InvalidQuantity(String);

/// The value of a quantity. Parsing rounds up to a billionth, and all arithmetic saturates.
///
/// It displays exactly, in the largest binary or decimal unit that divides it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Quantity {
    billionths: i128,
}

impl Quantity {
    /// The quantity `0`.
    pub const ZERO: Self = Self { billionths: 0 };

    /// How many whole times `part` goes into it. `None` unless `part` is above zero.
    pub fn whole_times(self, part: Self) -> Option<u64> {
        let times = (part > Self::ZERO).then(|| self.billionths.max(0) / part.billionths)?;
        Some(times.try_into().unwrap_or(u64::MAX))
    }

    /// The value rounded up to a whole number, as the scheduler rounds it.
    pub fn whole(self) -> i128 {
        div_ceil(self.billionths, ONE)
    }

    /// The value rounded up to a whole number, or `None` if it is negative or too large.
    pub fn to_u64(self) -> Option<u64> {
        self.whole().try_into().ok().filter(|_| self >= Self::ZERO)
    }

    /// The first of `min`, `min + step`, … that is at least this value.
    ///
    /// All three are rounded up to whole numbers first, as the scheduler does.
    pub fn up_to_step(self, min: Self, step: Self) -> Self {
        let step = step.whole().max(1);
        let steps = div_ceil(self.whole() - min.whole(), step);
        Self { billionths: (min.whole() + steps * step).saturating_mul(ONE) }
    }

    /// The last of `min`, `min + step`, … that is at most this value.
    pub fn down_to_step(self, min: Self, step: Self) -> Self {
        let rounded_up = self.up_to_step(min, step);
        if rounded_up > self { rounded_up - step } else { rounded_up }
    }

    /// The value with a decimal suffix, which is how the API server returns a plain number.
    ///
    /// An object that is written with this text compares equal to the one that is read back.
    pub fn to_decimal_string(self) -> String {
        self.in_largest_unit(decimal_units())
    }

    fn in_largest_unit(self, units: impl Iterator<Item = (i128, &'static str)>) -> String {
        let divides = |size: i128| self != Self::ZERO && self.billionths % size == 0;
        match units.filter(|(size, _)| divides(*size)).max() {
            Some((size, suffix)) => format!("{}{suffix}", self.billionths / size),
            None => "0".into(),
        }
    }
}

/// Each decimal unit's size in billionths, with its suffix.
fn decimal_units() -> impl Iterator<Item = (i128, &'static str)> {
    let size = |power: i32| 10_i128.pow(power.abs_diff(-i32::from(PLACES)));
    DECIMAL.into_iter().map(move |(suffix, power)| (size(power), suffix))
}

fn div_ceil(number: i128, divisor: i128) -> i128 {
    number / divisor + i128::from(number % divisor > 0)
}

impl From<u64> for Quantity {
    fn from(number: u64) -> Self {
        Self { billionths: i128::from(number) * ONE }
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let value = Parts::split(text).and_then(|parts| parts.value());
        value.ok_or_else(|| InvalidQuantity(text.into()))
    }
}

impl TryFrom<String> for Quantity {
    type Error = InvalidQuantity;

    fn try_from(text: String) -> Result<Self, InvalidQuantity> {
        text.parse()
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { billionths: self.billionths.saturating_add(other.billionths) }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { billionths: self.billionths.saturating_sub(other.billionths) }
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(quantities: I) -> Self {
        quantities.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = BINARY.into_iter().map(|(suffix, power)| (ONE << power, suffix));
        formatter.write_str(&self.in_largest_unit(binary.chain(decimal_units())))
    }
}

/// A quantity that keeps the unit in which it was written: three times `1.5Gi` is `4.5Gi`.
///
/// Parsing refuses a negative number, and one whose digits do not fit in 64 bits.
#[derive(Clone, Debug)]
pub struct WrittenQuantity {
    digits: i128,
    places: usize,
    suffix: String,
    value: Quantity,
}

impl WrittenQuantity {
    /// The value, by which quantities in different units are compared.
    pub fn value(&self) -> Quantity {
        self.value
    }

    /// The product, in the same unit.
    pub fn times(self, count: u32) -> Self {
        let digits = self.digits.saturating_mul(count.into());
        let product = Parts { digits, places: self.places, suffix: &self.suffix };
        // The suffix was valid before, so only an overflow leaves the product without a value.
        let value = product.value().unwrap_or(Quantity { billionths: i128::MAX });
        Self { digits, value, ..self }
    }
}

impl FromStr for WrittenQuantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let written = Parts::split(text).and_then(|parts @ Parts { digits, places, suffix }| {
            let is_in_range = !text.starts_with('-') && u64::try_from(digits).is_ok();
            let value = parts.value().filter(|_| is_in_range)?;
            Some(Self { digits, places, suffix: suffix.into(), value })
        });
        written.ok_or_else(|| InvalidQuantity(text.into()))
    }
}

impl fmt::Display for WrittenQuantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.digits.to_string();
        let digits = "0".repeat((self.places + 1).saturating_sub(digits.len())) + &digits;
        let (whole, fraction) = digits.split_at(digits.len() - self.places);
        match fraction.trim_end_matches('0') {
            "" => write!(formatter, "{whole}{}", self.suffix),
            fraction => write!(formatter, "{whole}.{fraction}{}", self.suffix),
        }
    }
}

/// The text of a quantity, taken apart: `-1.5Gi` has the digits -15, one place and the suffix `Gi`.
#[derive(Clone, Copy)]
struct Parts<'a> {
    digits: i128,
    /// How many of the digits follow the decimal point.
    places: usize,
    suffix: &'a str,
}

impl<'a> Parts<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = unsigned.strip_suffix(suffix)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let magnitude: i128 = format!("{whole}{fraction}").parse().ok()?;
        let digits = if text.starts_with('-') { -magnitude } else { magnitude };
        Some(Self { digits, places: fraction.len(), suffix })
    }

    /// Returns `None` if the suffix is unknown, or if the value cannot be computed exactly.
    fn value(self) -> Option<Quantity> {
        let binary = BINARY.into_iter().find(|(suffix, _)| *suffix == self.suffix);
        let decimal = DECIMAL.into_iter().find(|(suffix, _)| *suffix == self.suffix);
        let (digits, exponent) = match (binary, decimal) {
            // These digits are divided later, so a saturated product would pass for a real one.
            (Some((_, power)), _) if self.places > PLACES.into() => {
                (self.digits.checked_mul(1 << power)?, 0)
            }
            (Some((_, power)), _) => (self.digits.saturating_mul(1 << power), 0),
            (None, Some((_, power))) => (self.digits, power),
            (None, None) => (self.digits, self.suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        let places = i32::try_from(self.places).ok()?.checked_sub(exponent)?;
        let scale = 10_i128.saturating_pow(places.abs_diff(PLACES.into()));
        let billionths = match places > PLACES.into() {
            true => div_ceil(digits, scale),
            false => digits.saturating_mul(scale),
        };
        Some(Quantity { billionths })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Quantity> {
        text.parse().ok()
    }

    fn written(text: &str) -> WrittenQuantity {
        text.parse().unwrap()
    }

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
            assert_eq!(parse(text).unwrap().to_string(), shown, "{text}");
        }
        assert!(parse("1e2000000000") > parse("8Ei"));
        let too_long = "21.2565536184467440737095516160Gi";
        for text in ["", ".", "1GB", "Gi", "1.2.3", "1e", "é", ".+5", too_long] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_whole_number_is_rounded_up() {
        let whole_number = |text| parse(text).and_then(Quantity::to_u64);
        for (text, number) in [
            ("19Gi", 19 << 30),
            ("1.5Ki", 1536),
            ("16384k", 16384000),
            ("1500m", 2),
            ("2e3", 2000),
            ("1E", 10_u64.pow(18)),
            ("+0", 0),
        ] {
            assert_eq!(whole_number(text), Some(number), "{text}");
        }
        for text in ["", "-1", "-1m", "Gi", "1GB", "1.2.3", "16Ei", "1e99", "1e-2147483648"] {
            assert_eq!(whole_number(text), None, "{text}");
        }
    }

    #[test]
    fn numbers_are_written_as_the_server_returns_them() {
        let texts = [85520809984, 16384000, 2000000000, 0]
            .map(|number| Quantity::from(number).to_decimal_string());
        assert_eq!(texts, ["85520809984", "16384k", "2G", "0"]);
    }

    #[test]
    fn a_value_is_rounded_to_a_step_in_either_direction() {
        let [min, step] = [2, 4].map(Quantity::from);
        for (value, down, up) in [(2, 2, 2), (3, 2, 6), (6, 6, 6), (7, 6, 10)] {
            assert_eq!(Quantity::from(value).down_to_step(min, step), down.into());
            assert_eq!(Quantity::from(value).up_to_step(min, step), up.into());
        }
    }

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
            assert_eq!(written(text).times(3).to_string(), product);
        }
        for text in ["", ".", "-1", "1GB", "1 Gi", "1.2.3", "Gi", "1e", "é", &"9".repeat(30)] {
            assert!(text.parse::<WrittenQuantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn values_compare_across_units() {
        assert!(written("1Gi").value() > written("1G").value());
        assert!(written("1").value() > written("999m").value());
        assert_eq!(written("0.1").times(3).value(), written("300m").value());
    }
}
