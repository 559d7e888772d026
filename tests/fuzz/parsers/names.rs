//! Names that one part of the driver writes and another reads back.

mod properties {
    use polydra_fuzz::{check, mutate};
    use polydra_model::pci::Address;
    use polydra_model::{Device, lenient_version, physical_name, replica_name, split_replica};

    #[test]
    fn an_address_is_read_as_it_was_written_and_only_if_a_bus_can_have_it() {
        check(3000, |rng| {
            let domain = rng.u32(..) >> rng.u8(..32);
            let address =
                Address { domain, bus: rng.u8(..), device: rng.u8(..32), function: rng.u8(..8) };
            assert_eq!(address.to_string().parse(), Ok(address));
            let damaged = mutate::bytes(rng, address.to_string().as_bytes());
            if let Ok(read) = String::from_utf8_lossy(&damaged).parse::<Address>() {
                assert!(read.device < 32 && read.function < 8, "{read}");
            }
        });
    }

    #[test]
    fn a_part_or_replica_leads_back_to_its_device() {
        check(3000, |rng| {
            let whole = Device::new("family", &format!("{}x", mutate::text(rng)));
            let part = whole.part(&mutate::text(rng), &format!("at{}", rng.u8(..)));
            for name in [&whole.name, &part.name] {
                let index = rng.u32(..256);
                assert_eq!(split_replica(&replica_name(name, index)), (name.as_str(), Some(index)));
                assert_eq!(split_replica(name), (name.as_str(), None));
                assert_eq!(physical_name(name), whole.name);
            }
        });
    }

    #[test]
    fn any_version_becomes_one_that_stays_as_it_is() {
        check(3000, |rng| {
            let text =
                String::from_utf8_lossy(&mutate::bytes(rng, b"v550.163.01-rc1")).into_owned();
            let version = lenient_version(&text);
            assert!(version.to_string().len() <= 64);
            assert_eq!(lenient_version(&version.to_string()), version, "{text:?}");
        });
    }
}
