//! The NPUs in Intel's and AMD's processors.

use serde_json::json;

use crate::*;

#[test]
fn both_makers_npus_are_found_and_the_processor_only_on_request() {
    let (_dir, tree) = simulate("edge");
    let found = Found::on(&tree);
    found.assert_no_problems();
    assert_eq!(found.names(), ["npu-0000-00-0b-0", "npu-0000-65-00-1"]);
    found.assert_attributes(
        0,
        json!({
            "vendor": "intel", "kind": "npu", "model": "lunarlake", "runtime": "openvino",
            "memoryGiB": 0,
        }),
    );
    found.assert_attributes(1, json!({"vendor": "amd", "model": "npu4", "runtime": "xrt"}));
    assert_eq!(Found::configured(&tree, "families: {npu: false, cpu: true}").names(), ["cpu-host"]);
}
