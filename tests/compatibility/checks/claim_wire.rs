//! The parts of a ResourceClaim that the agent reads and writes as protobuf, for the mock API server.

use polydra_proto::wire::{Fields, MAGIC, OBJECT};
use serde_json::{Value, json};

const RESULT: [(u64, &str); 4] = [(2, "driver"), (3, "pool"), (4, "device"), (9, "shareID")];
const ENTRY: [(u64, &str); 4] = [(1, "driver"), (2, "pool"), (3, "device"), (7, "shareID")];

fn one(number: u64, value: impl Into<Vec<u8>>) -> Fields {
    Fields::default().with(number, [value])
}

pub fn encode(claim: &Value) -> Vec<u8> {
    let list = |pointer| claim.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    let named = |object: &Value, fields: [(u64, &str); 4]| {
        let add = |message: Fields, (number, name): (u64, &str)| {
            message.with(number, object[name].as_str())
        };
        fields.into_iter().fold(Fields::default(), add)
    };
    let results = list("/status/allocation/devices/results").map(|result| named(result, RESULT));
    let entries = list("/status/devices")
        .map(|entry| named(entry, ENTRY).with(5, [one(1, entry["data"].to_string())]));
    let status = one(1, one(1, Fields::default().with(1, results))).with(4, entries);
    let object = one(1, one(5, claim["metadata"]["uid"].as_str().unwrap())).with(3, [status]);
    [MAGIC, &Vec::from(one(OBJECT, object))].concat()
}

/// The `status.devices` of a claim that was sent.
pub fn device_statuses(body: &[u8]) -> Value {
    let envelope = Fields::parse(body.strip_prefix(MAGIC).unwrap()).unwrap();
    let status = envelope.message(OBJECT).unwrap().message(3).unwrap();
    let entry = |bytes| {
        let entry = Fields::parse(bytes).unwrap();
        let data: Value = serde_json::from_str(entry.message(5).unwrap().text(1).unwrap()).unwrap();
        let names =
            ENTRY.iter().filter_map(|(number, name)| Some((*name, json!(entry.text(*number)?))));
        Value::from_iter(names.chain([("data", data)]))
    };
    status.all(4).map(entry).collect()
}
