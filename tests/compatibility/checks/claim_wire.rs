//! Lets the fake API server read and write a ResourceClaim as protobuf, as the agent asks it to.
//! Only the fields that the agent uses are encoded.

use polydra_proto::wire::{Fields, MAGIC, MEDIA_TYPE, OBJECT};
use polydra_test_support::{ApiServer, Reply};
use serde_json::{Value, json};

/// The numbers and names of the string fields of an allocation result.
const RESULT: [(u64, &str); 4] = [(2, "driver"), (3, "pool"), (4, "device"), (9, "shareID")];
/// The numbers and names of the string fields of an entry of `status.devices`.
const ENTRY: [(u64, &str); 4] = [(1, "driver"), (2, "pool"), (3, "device"), (7, "shareID")];

pub fn serve_protobuf(api: &ApiServer) {
    let store = api.replica();
    api.hook(move |request| {
        if request.header("accept") != Some(MEDIA_TYPE) {
            return None;
        }
        let name = format!("{}/{}", request.namespace, request.name);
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
    let entries = list("/status/devices")
        .map(|entry| named(entry, ENTRY).with(5, [field(1, entry["data"].to_string())]));
    let status = field(1, field(1, Fields::default().with(1, results))).with(4, entries);
    let object = field(1, field(5, claim["metadata"]["uid"].as_str().unwrap())).with(3, [status]);
    [MAGIC, &Vec::from(field(OBJECT, object))].concat()
}

/// The `status.devices` of a claim that was sent.
fn device_statuses(body: &[u8]) -> Value {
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
