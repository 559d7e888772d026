//! The agent, `explain` and `claim` each read quantities, and must agree on what one is worth.

#[path = "../../../cli/src/explain/amount.rs"]
#[allow(dead_code)]
mod amount;
#[path = "../../../cli/src/claim/quantity.rs"]
#[allow(dead_code)]
mod quantity;

mod properties {
    use polydra_fuzz::{Rng, check, mutate, pick};
    use polydra_slices::whole_number;

    use super::amount::Amount;
    use super::quantity::Quantity;

    /// Each with its worth in thousandths.
    #[rustfmt::skip]
    const UNITS: &[(&str, u128)] = &[
        ("m", 1), ("", 1000), ("k", 1_000_000), ("M", 1_000_000_000), ("G", 1_000_000_000_000),
        ("Ki", 1000 << 10), ("Mi", 1000 << 20), ("Gi", 1000 << 30), ("Ti", 1000 << 40),
        ("Ei", 1000 << 60), ("e3", 1_000_000), ("E+2", 100_000), ("e-2", 10),
    ];

    /// Its text, and its worth in millionths.
    fn quantity(rng: &mut Rng) -> (String, u128) {
        let (whole, thousandths) = (rng.u32(..) >> rng.u8(..32), *pick(rng, &[0, 1, 250, 999]));
        let (suffix, unit) = pick(rng, UNITS);
        let point = if thousandths > 0 { format!(".{thousandths:03}") } else { String::new() };
        let text = format!("{}{whole}{point}{suffix}", pick(rng, &["", "+", "00"]));
        (text, (u128::from(whole) * 1000 + thousandths) * unit)
    }

    #[test]
    fn each_reader_gets_the_exact_worth() {
        check(5000, |rng| {
            let ((text, worth), count) = (quantity(rng), rng.u32(1..=64));
            let whole = worth.div_ceil(1_000_000);
            assert_eq!(whole_number(&text), whole.try_into().ok(), "{text}");
            let amount = Amount::parse(&text).unwrap();
            assert_eq!(Amount::parse(&amount.to_string()), Some(amount), "{text}");
            if u64::try_from(whole).is_ok() {
                assert_eq!(amount.whole(), whole as i128, "{text}");
                let product = Quantity::parse(&text).unwrap().times(count).to_string();
                let sum = (0..count).map(|_| amount).sum();
                assert_eq!(Amount::parse(&product), Some(sum), "{count} times {text}");
            }
        });
    }

    #[test]
    fn they_agree_on_whatever_both_accept() {
        check(5000, |rng| {
            let (text, _) = quantity(rng);
            let text = String::from_utf8_lossy(&mutate::bytes(rng, text.as_bytes())).into_owned();
            if let Some((whole, amount)) = whole_number(&text).zip(Amount::parse(&text)) {
                assert_eq!(amount.whole(), i128::from(whole), "{text}");
            }
            if let Ok(own) = Quantity::parse(&text) {
                assert!(!own.exceeds(&Quantity::parse(&own.to_string()).unwrap()), "{text}");
            }
        });
    }
}
