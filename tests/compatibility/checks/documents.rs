//! The documents that users write (node configs, DeviceConfigs and AcceleratorClasses), and the
//! allocation record, which they parse.

use std::path::Path;

use polydra_api::DeviceConfig;
use polydra_api::classes::record::{DeviceRecord, Record};
use polydra_api::classes::{AcceleratorClass, Spec};
use polydra_compatibility::{Lines, assert_kept, fields, files, json, leaves};
use polydra_config::ConfigFile;
use polydra_families::{Families, Flags};
use serde_json::Value;

use crate::promises::documents;

/// The fields whose removal changes how a document is read. A field that is accepted but ignored
/// is not among them.
fn fields_that_count<T: PartialEq>(
    path: &Path,
    all: &[Value],
    read: impl Fn(&Value) -> Option<T>,
) -> Lines {
    let name = Vec::from_iter(path.iter().rev().take(3).map(|part| part.to_str().unwrap()));
    let mut lines = Lines::new();
    for (document, index) in all.iter().zip(1..) {
        let whole = read(document);
        assert!(whole.is_some(), "document {index} of {} is refused", path.display());
        for (pointer, _) in leaves(document) {
            let (mut without, (parent, key)) =
                (document.clone(), pointer.rsplit_once('/').unwrap());
            match without.pointer_mut(parent).unwrap() {
                Value::Array(items) => drop(items.remove(key.parse().unwrap())),
                object => drop(object.as_object_mut().unwrap().remove(&key.replace("~1", "/"))),
            }
            if read(&without) != whole {
                lines.insert(format!("{}/{}/{} {index} {pointer}", name[2], name[1], name[0]));
            }
        }
    }
    lines
}

#[test]
fn every_document_is_accepted_and_each_of_its_fields_still_counts() {
    let (families, mut lines) = (Families::new(&Flags::default()), Lines::new());
    for path in files("node-configs") {
        ConfigFile::load(Some(&path)).unwrap();
        let read =
            |document: &Value| ConfigFile::from_bytes(&path, document.to_string().as_bytes()).ok();
        lines.extend(fields_that_count(&path, &documents(&path), read));
    }
    for path in files("device-configs") {
        let read = |document: &Value| {
            let config = DeviceConfig::parse(document, &[]).ok();
            config.filter(|config| config.check_settings(families.iter()).is_ok())
        };
        lines.extend(fields_that_count(&path, &[json(&path)], read));
    }
    for path in files("classes") {
        let spec = |class: AcceleratorClass| -> Spec { class.spec };
        let read = |document: &Value| serde_json::from_value(document.clone()).ok().map(spec);
        lines.extend(fields_that_count(&path, &documents(&path), read));
    }
    assert_kept("fields", &lines);
}

#[test]
fn the_allocation_record_keeps_its_fields() {
    let share = [("memory".to_owned(), "1Gi".to_owned())].into();
    let device = DeviceRecord { share, share_id: "id".into(), ..DeviceRecord::default() };
    let record = Record { devices: vec![device], missing: vec!["all".into()], ..Record::default() };
    assert_kept("json/record", &fields("", &serde_json::json!(record)));
}
