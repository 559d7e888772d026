//! Lets the fake API server read and write a ResourceClaim as protobuf, as the agent asks it to.
//! Only the fields that the agent uses are encoded.

use polydra_proto::wire::{Fields, MAGIC, MEDIA_TYPE, OBJECT};
use polydra_test_support::{ApiServer, Reply};
use serde_json::{Value, json};

/// The numbers and names of the string fields of an allocation result.
const RESULT: [(u64, &str); 4] = [(2, "driver"), (3, "pool"), (4, "device"), (9, "shareID")];
/// The numbers and names of the string fields of an entry of `status.devices`.
const ENTRY: [(u64, &str); 4] = [(1, "driver"), (2, "pool"), (3, "device"), (7, "shareID")];
/// The numbers and names of the string fields of a condition of such an entry.
const CONDITION: [(u64, &str); 4] = [(1, "type"), (2, "status"), (5, "reason"), (6, "message")];

pub fn serve_protobuf(api: &ApiServer) {
    let store = api.replica();
    api.hook(move |request| {
        if request.header("accept") != Some(MEDIA_TYPE) {
            return None;
        }
        let name = format!("{}/{}", request.namespace, request.name);
        if store.get("resourceclaims", &name).is_none() {
            return Some(Reply::error(404));
        }
        if request.is_write() {
            let devices = device_statuses(&request.bytes);
            store.merge("resourceclaims", &name, &json!({"status": {"devices": devices}}));
        }
        Some(Reply::Bytes(200, encode(&store.get("resourceclaims", &name).unwrap())))
    });
}

fn field(number: u64, value: impl Into<Vec<u8>>) -> Fields {
    Fields::default().with(number, [value])
}

fn encode(claim: &Value) -> Vec<u8> {
    let list = |pointer| claim.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    let named = |object: &Value, fields: [(u64, &str); 4]| {
        let add = |message: Fields, (number, name): (u64, &str)| {
            message.with(number, object[name].as_str())
        };
        fields.into_iter().fold(Fields::default(), add)
    };
    let results = list("/status/allocation/devices/results").map(|result| named(result, RESULT));
    let entries = list("/status/devices").map(|entry| {
        let conditions = entry["conditions"].as_array().into_iter().flatten();
        named(entry, ENTRY)
            .with(4, conditions.map(|condition| named(condition, CONDITION)))
            .with(5, entry.get("data").map(|data| field(1, data.to_string())))
    });
    let status = field(1, field(1, Fields::default().with(1, results))).with(4, entries);
    let object = field(1, field(5, claim["metadata"]["uid"].as_str().unwrap())).with(3, [status]);
    [MAGIC, &Vec::from(field(OBJECT, object))].concat()
}

/// The `status.devices` of a claim that was sent.
fn device_statuses(body: &[u8]) -> Value {
    let envelope = Fields::parse(body.strip_prefix(MAGIC).unwrap()).unwrap();
    let status = envelope.message(OBJECT).unwrap().message(3).unwrap();
    let entry = |bytes| {
        let (mut entry, message) = (texts(bytes, ENTRY), Fields::parse(bytes).unwrap());
        if let Some(data) = message.message(5).unwrap().text(1) {
            entry["data"] = serde_json::from_str(data).unwrap();
        }
        if message.all(4).next().is_some() {
            entry["conditions"] = message.all(4).map(|bytes| texts(bytes, CONDITION)).collect();
        }
        entry
    };
    status.all(4).map(entry).collect()
}

/// These string fields of a message, as a JSON object.
fn texts(bytes: &[u8], fields: [(u64, &str); 4]) -> Value {
    let message = Fields::parse(bytes).unwrap();
    fields.into_iter().filter_map(|(number, name)| Some((name, message.text(number)?))).collect()
}
