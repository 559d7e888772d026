//! The fields of JSON output that releases have had.

use polydra_compatibility::{assert_kept, fields};

use super::*;

#[test]
fn every_json_field_remains() {
    let (mut waiting, mut running) = (fleet(), fleet());
    let asked = json!({"count": 2, "selectors": selectors("a.memoryGiB >= 80")});
    let constraints = json!([{"matchAttribute": "polydra.dev/pair"}]);
    waiting.claim(json!({"requests": [exactly("gpu", asked)], "constraints": constraints}));
    waiting.hold("train", "big", "d1", json!({})).hold("serve", "big", "d2", json!({}));

    let result = json!({"request": "gpu", "driver": "polydra.dev", "pool": "big", "device": "d0"});
    running.edit("resourceclaims", "gpus")["status"] =
        json!({"allocation": {"devices": {"results": [result]}}});
    running.job()["spec"]["nodeName"] = "big".into();
    let container = json!({"name": "main", "state": {"running": {}}});
    running.job()["status"] = json!({"phase": "Running", "containerStatuses": [container]});

    let reports = [waiting, running, fleet()].map(|world| world.report());
    assert_kept("json/explain", &reports.iter().flat_map(|report| fields("", report)).collect());
}
