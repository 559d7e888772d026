//! The host's processor as a device.

use polydra_sim::edge;
use serde_json::json;

use crate::*;

#[test]
fn a_processors_extensions_are_its_architecture_and_precisions() {
    let (_dir, tree) = empty_host();
    for (lines, [vendor, architecture, precisions]) in [
        (
            "vendor_id\t: GenuineIntel\nflags\t\t: avx2 avx512f avx512_fp16 amx_tile amx_bf16 \
             amx_int8",
            ["intel", "amx", "fp16,bf16,int8"],
        ),
        (
            "vendor_id\t: AuthenticAMD\nflags\t\t: avx2 avx512f avx512_vnni avx512_bf16",
            ["amd", "avx512", "bf16,int8"],
        ),
        ("vendor_id\t: AuthenticAMD\nflags\t\t: sse2 avx2", ["amd", "avx2", ""]),
        (
            "Features\t: fp asimd asimdhp sve svebf16 i8mm\nCPU implementer\t: 0x41",
            ["arm", "sve", "fp16,bf16,int8"],
        ),
    ] {
        edge::set_processor(&tree, lines).unwrap();
        let expected = json!({
            "kind": "cpu", "vendor": vendor, "architecture": architecture,
            "precisions": precisions, "shared": true, "memoryGiB": 61,
        });
        Found::configured(&tree, "families: {cpu: true}").assert_attributes(0, expected);
    }
}
