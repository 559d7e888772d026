//! Kubernetes quantities, against a value that is worked out without parsing.

mod properties {
    use polydra_fuzz::{Rng, check, mutate, pick};
    use polydra_model::{Quantity, WrittenQuantity};

    /// Each suffix with its value in thousandths.
    #[rustfmt::skip]
    const UNITS: &[(&str, u128)] = &[
        ("m", 1), ("", 1000), ("k", 1_000_000), ("M", 1_000_000_000), ("G", 1_000_000_000_000),
        ("Ki", 1000 << 10), ("Mi", 1000 << 20), ("Gi", 1000 << 30), ("Ti", 1000 << 40),
        ("Ei", 1000 << 60), ("e3", 1_000_000), ("E+2", 100_000), ("e-2", 10),
    ];

    /// A random quantity's text, and its value in millionths.
    fn quantity(rng: &mut Rng) -> (String, u128) {
        let (whole, thousandths) = (rng.u32(..) >> rng.u8(..32), *pick(rng, &[0, 1, 250, 999]));
        let (suffix, unit) = pick(rng, UNITS);
        let point = if thousandths > 0 { format!(".{thousandths:03}") } else { String::new() };
        let text = format!("{}{whole}{point}{suffix}", pick(rng, &["", "+", "00"]));
        (text, (u128::from(whole) * 1000 + thousandths) * unit)
    }

    #[test]
    fn a_quantity_has_its_exact_value_and_is_read_back_as_it_is_printed() {
        check(5000, |rng| {
            let ((text, worth), count) = (quantity(rng), rng.u32(1..=64));
            let whole = worth.div_ceil(1_000_000);
            let amount: Quantity = text.parse().unwrap();
            assert_eq!(amount.to_u64(), whole.try_into().ok(), "{text}");
            assert_eq!(amount.to_string().parse(), Ok(amount), "{text}");
            if u64::try_from(whole).is_ok() {
                assert_eq!(amount.whole(), whole as i128, "{text}");
                let product = text.parse::<WrittenQuantity>().unwrap().times(count).to_string();
                let sum: Quantity = (0..count).map(|_| amount).sum();
                assert_eq!(product.parse(), Ok(sum), "{count} times {text}");
            }
        });
    }

    #[test]
    fn damaged_text_is_refused_or_has_one_value() {
        check(5000, |rng| {
            let (text, _) = quantity(rng);
            let text = String::from_utf8_lossy(&mutate::bytes(rng, text.as_bytes())).into_owned();
            let parsed = text.parse::<Quantity>();
            if let Ok(amount) = parsed
                && let Some(whole) = amount.to_u64()
            {
                assert_eq!(amount.whole(), i128::from(whole), "{text}");
            }
            if let Ok(written) = text.parse::<WrittenQuantity>() {
                assert_eq!(parsed, Ok(written.value()), "{text}");
                assert_eq!(written.to_string().parse(), Ok(written.value()), "{text}");
            }
        });
    }
}
