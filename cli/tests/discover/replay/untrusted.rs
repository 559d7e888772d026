//! Captures that are damaged, or that are meant to do harm.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::*;

/// Why the capture is refused. The host that was in the directory is still there.
fn refusal(capture: impl AsRef<[u8]>) -> String {
    let dir = tempfile::tempdir().unwrap();
    let (file, host) = (dir.path().join("capture.json"), dir.path().join("host"));
    Tree::create(&host).unwrap().write("earlier", "").unwrap();
    fs::write(&file, capture).unwrap();
    let error = replay::build(&file, &host).err().expect("it was accepted");
    assert!(host.join("earlier").exists());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
    format!("{error:#}")
}

#[test]
fn a_damaged_or_newer_file_is_refused_with_the_cause() {
    let whole = written(json!({"/a": {"type": "file", "text": "a"}}), json!([])).to_string();
    for (capture, cause) in [
        (&whole.as_bytes()[..whole.len() / 2], "cut short"),
        (b"", "cut short"),
        (b"\x1f\x8b\x08", "unpack it"),
        (b"NAME HEALTHY", "not the output of `polydra capture`"),
        (br#"{"devices": []}"#, "not the output of `polydra capture`"),
        (br#"{"format": "polydra-capture", "version": 2, "files": 7}"#, "format version 2"),
        (&vec![b' '; (64 << 20) + 1], "larger than 64 MiB"),
    ] {
        let message = refusal(capture);
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn a_file_as_windows_saves_it_replays() {
    let clean = written(json!({"/a": {"type": "file", "text": "ä\n"}}), json!([]));
    let marked = format!("\u{feff}{clean:#}\n").replace('\n', "\r\n");
    let wide: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.into_bytes(), wide] {
        assert_eq!(fs::read_to_string(Replayed::of(bytes).tree.path("a")).unwrap(), "ä\n");
    }
}

#[test]
fn what_would_write_elsewhere_or_run_is_refused() {
    let (file, link) =
        (json!({"type": "file"}), |target| json!({"type": "link", "target": target}));
    let node = json!({"type": "node", "major": 1, "minor": 3});
    for (files, cause) in [
        (json!({"/../escaped": file}), "not a plain path"),
        (json!({"escaped": file}), "does not start with /"),
        (json!({"/": file}), "not a plain path"),
        (json!({"/up": link(".."), "/up/escaped": file}), "\"/up\" is not a directory"),
        (
            json!({"/dev/a": node, "/sys/dev/char/1:3": link("/"), "/sys/dev/char/120:0/a": file}),
            "is not a directory",
        ),
        (json!({"/.polydra-sim/ioctl.so": file}), "the simulator's own directory"),
        (json!({"/a": link("b/.polydra-sim")}), "the simulator's own directory"),
        (json!({"/libnvidia-ml.so.1": {"type": "file", "text": "\u{7f}ELF"}}), "a program"),
        (json!({"/libnvidia-ml.so.1": {"type": "file", "base64": "f0VMRg=="}}), "a program"),
        (json!({"/a": {"type": "file", "base64": "?"}}), "base64"),
        (json!({"/a": {"type": "socket"}}), "unknown variant"),
    ] {
        let message = refusal(written(files, json!([])).to_string());
        assert!(message.contains(cause), "{cause}: {message}");
    }
    let answers = json!([["ioctl", {"node": "/../../../escaped", "errno": 5}]]);
    assert!(refusal(written(json!({}), answers).to_string()).contains("not a plain path"));
    let mut capture = written(json!({}), json!([]));
    capture["labels"] = json!({"a": "b\n--config=/other"});
    assert!(refusal(capture.to_string()).contains("control character"));
}

#[test]
fn links_nodes_scripts_and_flags_are_made_harmless() {
    let outside = tempfile::tempdir().unwrap();
    let link = |target: &str| json!({"type": "link", "target": target});
    let climb = format!("{}{}", "../".repeat(9), outside.path().display());
    let files = json!({
        "/absolute": link(outside.path().to_str().unwrap()),
        "/climbing": link(&climb),
        "/deep/er/root": link("../.."),
        "/chained": link("deep/er/root/.."),
        "/dev/null": {"type": "node", "major": 1, "minor": 3},
        "/usr/bin/nvidia-smi": {"type": "file", "text": "#!/bin/sh\n"},
    });
    let mut capture = written(files, json!([]));
    capture["flags"] = json!({"tpu-metadata-address": "server.invalid", "config": "/other"});
    let replayed = Replayed::of(capture.to_string());
    let tree = &replayed.tree;
    for name in ["absolute", "climbing"] {
        assert!(tree.path(name).is_symlink() && !tree.path(name).exists(), "{name}");
    }
    assert!(tree.path("chained").canonicalize().unwrap().starts_with(tree.root()));
    let node = tree.path("dev/null").metadata().unwrap();
    assert!(!node.file_type().is_char_device() || rustix::fs::major(node.rdev()) == 120);
    assert_eq!(tree.path("usr/bin/nvidia-smi").metadata().unwrap().mode() & 0o111, 0);
    let flags = fs::read_to_string(replay::flags_file(tree)).unwrap();
    assert_eq!(flags.lines().skip(1).collect::<Vec<_>>(), ["--tpu-metadata-address=none"]);
}

#[test]
fn a_host_of_another_architecture_has_its_libraries_where_discovery_looks() {
    let (_dir, tree) = simulate("mixed");
    let foreign = capture(tree.root(), &[]).replace(std::env::consts::ARCH, "riscv64");
    assert_eq!(Replayed::of(foreign).found().column("vendor"), ["amd", "nvidia", "intel"]);
}
