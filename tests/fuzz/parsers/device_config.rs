//! The opaque config of a claim, which any tenant can write.

use polydra_api::DeviceConfig;
use serde_json::{Value, json};

fn with(field: &str, value: Value) -> Value {
    json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", field: value})
}

mod properties {
    use polydra_families::{Families, Flags};
    use polydra_fuzz::{check, mutate};

    use super::*;

    const SAMPLE: &str =
        include_str!("../../compatibility/releases/0.1.0/device-configs/every-field.json");

    #[test]
    fn what_a_tenant_gets_through_is_safe_and_is_stored_whole() {
        let families = Families::new(&Flags::default());
        check(3000, |rng| {
            let mut parameters: Value = serde_json::from_str(SAMPLE).unwrap();
            (0..rng.u8(1..3)).for_each(|_| mutate::json(rng, &mut parameters));
            let parsed = DeviceConfig::parse(&parameters, &["NCCL"]);
            let config = match parsed
                .and_then(|config| config.check_settings(families.iter()).map(|()| config))
            {
                Ok(config) => config,
                Err(error) => return assert!(error.to_string().len() <= 1024, "{error}"),
            };
            assert!(parameters.is_object(), "{parameters}");
            for (name, value) in &config.env {
                assert_eq!(parameters["env"][name], *value);
                assert!(!name.is_empty() && !name.contains(['=', '\0']) && name != "NCCL");
                assert!(!value.contains('\0'));
            }
            let stored = serde_json::to_vec(&config).unwrap();
            assert_eq!(serde_json::from_slice::<DeviceConfig>(&stored).unwrap(), config);
        });
    }
}

#[test]
fn a_list_of_the_fields_values_is_no_config() {
    let list = json!(["polydra.dev/v1beta1", "DeviceConfig", {"A": "b"}, null, null]);
    assert!(
        DeviceConfig::parse(&list, &[]).unwrap_err().to_string().contains("expected an object")
    );
}

mod limits {
    use super::*;

    #[test]
    fn size() {
        let of_size =
            |bytes| DeviceConfig::parse(&with("env", json!({"A": "x".repeat(bytes)})), &[]);
        assert!(of_size(60 << 10).is_ok());
        assert_eq!(of_size(64 << 10).unwrap_err().to_string(), "it is larger than 64 KiB");
        let quoted = DeviceConfig::parse(&with(&"x".repeat(9000), json!(1)), &[]).unwrap_err();
        assert!(quoted.to_string().len() <= 1024 && quoted.to_string().contains("expected one of"));
    }
}
