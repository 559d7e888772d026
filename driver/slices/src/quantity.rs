//! Kubernetes quantities that stand for whole numbers.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const DECIMAL: [&str; 6] = ["k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// As the API server would print it back, so that slices compare equal as text.
pub(crate) fn canonical(mut number: u64) -> Quantity {
    let mut suffix = "";
    for larger in DECIMAL {
        if number == 0 || !number.is_multiple_of(1000) {
            break;
        }
        (number, suffix) = (number / 1000, larger);
    }
    Quantity(format!("{number}{suffix}"))
}

/// Rounded up, as the scheduler does. `None` if it is negative, too large or no quantity.
pub fn whole_number(quantity: &str) -> Option<u64> {
    let text = quantity.strip_prefix('+').unwrap_or(quantity);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let rank =
        |all: [&str; 6]| all.into_iter().zip(1..).find(|own| own.0 == suffix).map(|own| own.1);
    let (twos, tens): (i32, i32) = match (suffix, rank(BINARY), rank(DECIMAL)) {
        (_, Some(rank), _) => (10 * rank, 0),
        (_, _, Some(rank)) => (0, 3 * rank),
        ("", ..) => (0, 0),
        ("m", ..) => (0, -3),
        ("u", ..) => (0, -6),
        ("n", ..) => (0, -9),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let tens = tens.checked_sub(fraction.len().try_into().ok()?)?;
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let scale = 10_u128.checked_pow(tens.unsigned_abs())?;
    let value = if tens < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    value.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_written_as_the_server_returns_them() {
        let written = [85520809984, 16384000, 2000000000, 0].map(|number| canonical(number).0);
        assert_eq!(written, ["85520809984", "16384k", "2G", "0"]);
    }

    #[test]
    fn every_spelling_is_read_and_rounded_up() {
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
        for text in ["", "-1", "Gi", "1GB", "1.2.3", "16Ei", "1e99", "1e-2147483648"] {
            assert_eq!(whole_number(text), None, "{text}");
        }
    }
}
