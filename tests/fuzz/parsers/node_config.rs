//! The node's config file, which an admin writes.

use std::path::Path;

use polydra_config::{ConfigFile, NodeSoftware};
use polydra_families::{Families, Flags};
use polydra_model::{Device, Discovery, Labels};

const HEAD: &str = "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n";
/// A config with every field.
const SAMPLE: &str =
    include_str!("../../compatibility/releases/0.1.0/node-configs/every-field.yaml");

fn parse(bytes: impl AsRef<[u8]>) -> Result<ConfigFile, String> {
    ConfigFile::from_bytes(Path::new("f"), bytes.as_ref()).map_err(|error| error.to_string())
}

mod properties {
    use polydra_fuzz::{check, mutate, pick};
    use serde_json::Value;

    use super::*;

    /// What is accepted can be applied, and what is not has an error that fits in an event.
    fn assert_is_usable(outcome: Result<ConfigFile, String>) {
        let file = match outcome {
            Ok(file) => file,
            Err(error) => {
                return assert!(
                    error.len() <= 1024 && error.starts_with("config file f: "),
                    "{error}"
                );
            }
        };
        let config = file.for_node(&Labels::from([("pool".into(), "training".into())]));
        let families = Families::new(&Flags::default());
        families.configure(&config.settings);
        for family in families.iter() {
            let device = Device { model: "h100".into(), ..Device::new(family.name(), "0") };
            let mut found = Discovery { devices: vec![device], ..Discovery::default() };
            config.apply(family.as_ref(), &mut found, NodeSoftware::default());
            assert_eq!(found.devices.len(), 1);
        }
    }

    #[test]
    fn damaged_text_is_usable_or_refused() {
        check(200, |rng| assert_is_usable(parse(mutate::bytes(rng, SAMPLE.as_bytes()))));
    }

    #[test]
    fn a_changed_field_is_usable_or_refused_however_the_file_is_saved() {
        let sample: Value = serde_saphyr::from_str(SAMPLE).unwrap();
        assert_eq!(parse(sample.to_string()).unwrap(), parse(SAMPLE).unwrap());
        check(150, |rng| {
            let mut document = sample.clone();
            mutate::json(rng, &mut document);
            let plain = parse(document.to_string());
            let lines =
                format!("{document:#}").replace('\n', pick::<&str>(rng, &["\n", "\r\n", " \n\n"]));
            let text =
                format!("\u{feff}{}{lines}", pick(rng, &["", "# note\n---\n", "---\n---\n"]));
            let saved = match rng.u8(..3) {
                0 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                1 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                _ => text.into_bytes(),
            };
            assert_eq!(parse(saved).ok(), plain.clone().ok(), "{document}");
            assert_is_usable(plain);
        });
    }
}

mod limits {
    use super::*;

    #[track_caller]
    fn assert_refused(text: String, expected: &str) {
        let error = parse(text).map(drop).unwrap_err();
        assert!(error.contains(expected) && error.len() <= 1024, "{error}");
    }

    #[test]
    fn size() {
        assert_refused(format!("{HEAD}#{}", " ".repeat(4 << 20)), "it is larger than 4 MiB");
        let endless = ConfigFile::load(Some(Path::new("/dev/zero"))).unwrap_err();
        assert!(endless.to_string().contains("it is larger than 4 MiB"), "{endless}");
        assert_refused(
            format!("{HEAD}exclude: [{{kind: {}}}]", "x".repeat(50_000)),
            "exclude[0].kind",
        );
    }

    #[test]
    fn counts() {
        let documents = |count| format!("---\n{HEAD}").repeat(count);
        assert!(parse(documents(1100)).is_ok(), "the YAML parser's own limit is 1024");
        assert_refused(documents(10_001), "more than 10000 documents");
        let rules = |count| format!("{HEAD}exclude: [{}]", "{id: a},".repeat(count));
        assert!(parse(rules(4096)).is_ok());
        assert_refused(rules(4097), "exclude: more than 4096 entries");
        let custom = "{match: {node: /dev/a}, attributes: {vendor: a, kind: fpga, model: b}},";
        assert_refused(
            format!("{HEAD}settings: {{custom: [{}]}}", custom.repeat(257)),
            "more than 256",
        );
    }

    #[test]
    fn nesting_and_aliases() {
        let free_form =
            |body| format!("{HEAD}settings: {{nvidia: {{devicePluginConfig: {body}}}}}");
        let deep = |depth| format!("{{a: {}{}}}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse(free_form(deep(56))).is_ok());
        let level =
            |depth| format!("a{depth}: &a{depth} [{}],", format!("*a{},", depth - 1).repeat(9));
        let laughs = format!("{{a0: &a0 [x], {}}}", (1..12).map(level).collect::<String>());
        for body in [deep(65), deep(100_000), laughs] {
            for body in [format!("{body:?}"), body] {
                let error = parse(free_form(body)).map(drop).unwrap_err();
                let limits = ["budget breached", "recursion limit", "alias replay"];
                assert!(limits.iter().any(|limit| error.contains(limit)), "{error}");
                assert!(error.len() <= 1024, "{error}");
            }
        }
    }
}
