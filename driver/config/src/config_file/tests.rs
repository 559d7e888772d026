use polydra_model::Device;

use super::*;

const HEAD: &str = "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n";

fn two_documents() -> String {
    format!(
        "---\n# none\n---\n{HEAD}nodeSelector: {{gpu: true}}\nexclude: [{{kind: gpu, memoryGiB: \
         0, ecc: false}}]\n---\n{HEAD}exclude: [{{kind: gpu, id: 0123}}]\n---\n"
    )
}

fn assert_first_match_wins(bytes: &[u8]) {
    let file = ConfigFile::parse(bytes).unwrap();
    let mut device = Device::on_pci("test", "0000:01:00.0".parse().unwrap());
    assert!(file.for_node(&[("gpu".into(), "true".into())].into()).excludes(&device));
    assert!(!file.for_node(&Labels::new()).excludes(&device));
    device.id = "0123".into();
    assert!(file.for_node(&Labels::new()).excludes(&device));
}

#[test]
fn the_first_matching_document_counts_however_the_file_was_saved() {
    let text = two_documents();
    assert_first_match_wins(text.as_bytes());
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_first_match_wins(windows.as_bytes());
    assert_first_match_wins(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
}

#[test]
fn errors_name_the_field_and_what_was_expected() {
    for (body, expected) in [
        ("sharing:\u{a0}[]", "line 3 has a no-break space"),
        (
            "sharing: [{by: memory, limitCompute: true}]",
            "sharing[0].limitCompute: only with `by: shares`",
        ),
        ("exclued: []", "unknown field `exclued`"),
        (
            "exclude: [{modle: x}]",
            "document 1: exclude[0].modle: unknown attribute; expected one of vendor,",
        ),
        (
            "exclude: [{id: x}, {memoryGiB: 80Gi}]",
            "exclude[1].memoryGiB: expected a whole number, found \"80Gi\"",
        ),
        ("exclude: [{kind: card}]", "exclude[0].kind: expected one of gpu, igpu,"),
        ("exclude: [{}]", "exclude[0]: expected at least one attribute"),
        ("exclude: igpu", "exclude"),
        ("nodeSelector: [a]", "nodeSelector"),
        ("families: {gpu: false}", "families.gpu: unknown family; expected one of"),
        ("families: {cpu: maybe}", "families.cpu"),
        ("health: [{ignore: [xid79]}]", "health[0]: unknown code \"xid79\"; expected one of"),
        ("health: [{ignore: [xid-N]}]", "health[0]: unknown code"),
        ("health: [{ignore: [xid-1], fatal: [xid-1]}]", "xid-1 is under both"),
        ("health: [{devices: {model: x}}]", "health[0]: expected codes"),
        (
            "health: [{devices: {modle: x}, fatal: [wedged]}]",
            "health[0].devices.modle: unknown attribute",
        ),
        (
            "settings: {tpu: {topology: 2by4}}",
            "settings.tpu.topology: \"2by4\" is not a TPU topology",
        ),
        ("stacks: [{kernel: x}]", "stacks[0].name: expected 1 to 63 letters"),
        ("stacks: [{name: a b, kernel: x}]", "stacks[0].name: expected 1 to 63 letters"),
        ("stacks: [{name: a}]", "stacks[0]: expected at least one of os, kernel,"),
        ("stacks: [{name: a, os: x, kernel: }]", "stacks[0].kernel: expected text"),
        ("stacks: [{name: a, kernel: [x, y]}]", "stacks[0].kernel"),
        ("stacks: [{name: a, runtime: x}]", "unknown field `runtime`"),
        ("stacks: [{name: a, os: x, devices: {stack: b}}]", "stacks[0].devices.stack"),
        ("settings: {gpu: {}}", "unknown field `gpu`"),
        ("sharing: [{by: time}]", "sharing[0].by: unknown variant `time`, expected"),
        ("sharing: [{by: shares}]", "sharing[0].shares: expected a number from 2 to 256"),
        ("sharing: [{by: shares, shares: 1}]", "sharing[0].shares: expected a number"),
        ("sharing: [{by: memory, shares: 4}]", "sharing[0].shares: only with"),
        ("sharing: [{by: memory, devices: {modle: x}}]", "sharing[0].devices.modle"),
        ("partitions: [{devices: {model: x}}]", "partitions[0]: expected either"),
        ("partitions: [{onDemand: true, layout: [a]}]", "partitions[0]: expected either"),
        ("partitions: [{layout: []}]", "partitions[0].layout: expected 1 to 32"),
        ("partitions: [{onDemand: true, devices: {stack: a}}]", "partitions[0].devices.stack"),
        ("partitions: [{onDemand: true, devices: {Stack: a}}]", "partitions[0].devices.stack"),
    ] {
        let error =
            ConfigFile::parse(format!("{HEAD}{body}\n").as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{body}: {error}");
    }
}
