//! Mounts, links and small files, with and without volumes in their way.

use super::*;

fn create(bundle: &Bundle, before: &str, files: Value, after: &str) -> String {
    printed(&bundle.call(before, ("create-files", &files), after))
}

#[test]
fn a_mount_is_read_only_and_made_once() {
    let files = json!({
        "mounts": {"/usr/bin/tool": "/libx", "/opt/all": "/"},
        "runMounts": {"/run/a": "/libx"},
    });
    let after = r#"for file in usr/bin/tool opt/all/libx run/a; do cat rootfs/$file; echo; done
        grep -E 'rootfs/(usr|opt|run)' /proc/self/mountinfo | cut -d' ' -f6 | cut -d, -f1-3"#;
    let bundle = Bundle::new();
    let output = bundle.call("hook", ("create-files", &files), after);
    assert_eq!(
        printed(&output),
        "the host's library\n".repeat(3) + "ro,nosuid,nodev\n".repeat(3).trim_end()
    );
}

#[test]
fn a_file_that_the_host_has_lost_stops_the_container() {
    let files = json!({"mounts": {"/usr/bin/tool": "/gone"}});
    assert_refusal(&Bundle::new().call("", ("create-files", &files), ""), "the host's /gone");
}

#[test]
fn a_volume_is_left_alone_and_the_second_choice_is_taken() {
    let files = json!({
        "mounts": {"/etc/loader/a.json": "/libx", "/etc/only-here": "/libx"},
        "texts": {"/etc/profiles/one": "text"},
        "secondChoices": {
            "/etc/loader": "/usr/share/loader",
            "/etc/profiles/one": "/usr/share/profile",
        },
    });
    let after = "ls volume; cat rootfs/usr/share/loader/a.json rootfs/usr/share/profile";
    let seen = create(&Bundle::new(), "mount --bind volume rootfs/etc", files, after);
    assert_eq!(seen, "the host's librarytext");
}

#[test]
fn a_file_that_the_pod_mounts_itself_stays() {
    let before = "touch rootfs/etc/a rootfs/etc/b; echo own >own; mount --bind own rootfs/etc/a; \
                  mount --bind own rootfs/etc/b";
    let files = json!({"mounts": {"/etc/a": "/libx"}, "runMounts": {"/etc/b": "/libx"}});
    assert_eq!(create(&Bundle::new(), before, files, "cat rootfs/etc/a rootfs/etc/b"), "own\nown");
}

#[test]
fn what_belongs_under_run_goes_on_a_writable_volume_and_is_left_out_of_a_read_only_one() {
    let files = json!({"runMounts": {"/var/run/dir/facts": "/libx"}});
    for (options, expected) in [("rw", "the host's library"), ("ro", "")] {
        let before = format!(
            "mkdir rootfs/var rootfs/run; ln -s /run rootfs/var/run; mount -t tmpfs -o {options} \
             none rootfs/run"
        );
        let after = "cat rootfs/run/dir/facts 2>/dev/null || true";
        let output = Bundle::new().call(&before, ("create-files", &files), after);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
    let dangling = "mkdir rootfs/var; ln -s ../run rootfs/var/run";
    assert_eq!(
        create(&Bundle::new(), dangling, files, "cat rootfs/run/dir/facts"),
        "the host's library"
    );
}

/// After the hook, the runtime masks paths by mounting `/dev/null` on them. It skips that if
/// `/dev/null` is missing, so an image must not be able to have `/dev` covered.
#[test]
fn a_directory_is_not_mounted_where_an_images_link_leads() {
    let bundle = Bundle::new();
    bundle.configure(json!({"mounts": [{"destination": "/dev", "type": "tmpfs"}]}));
    let before = "mkdir rootfs/dev; mount -t tmpfs none rootfs/dev; touch rootfs/dev/null; ln -s \
                  /dev rootfs/opt";
    let seen =
        create(&bundle, before, json!({"mounts": {"/opt": "/"}}), "ls rootfs/dev; ls rootfs/opt");
    assert_eq!(seen, "null\nlibx");
}

#[test]
fn a_mask_has_a_bit_for_each_numbered_node_of_the_container() {
    let bundle = Bundle::new();
    let nodes = ["gpu0", "gpu4", "gpuctl", "gpu-caps/1", "gpu64"];
    let devices = nodes.map(|name| json!({"path": format!("/dev/{name}")}));
    bundle.configure(json!({"linux": {"devices": devices}}));
    let files = json!({"nodeMasks": {"/etc/visible": {"nodes": "/dev/gpu", "text": "[MASK]"}}});
    assert_eq!(create(&bundle, "", files, "cat rootfs/etc/visible"), "[0x11]");
}

#[test]
fn a_line_of_proc_changes_and_no_link_there_reads_another_file() {
    let change = json!({"from": "Make: 1", "to": "Make: 0"});
    let files = json!({
        "procLines": {"/proc/params": change, "/proc/absent": change, "/proc/link": change},
    });
    let before = r"printf 'A: 1\nMake: 1\nMake: 10\n' >rootfs/proc/params
        echo 'Make: 1' >rootfs/etc/other
        ln -s /etc/other rootfs/proc/link; hook";
    let seen = create(&Bundle::new(), before, files, "cat rootfs/proc/params rootfs/etc/other");
    assert_eq!(seen, "A: 1\nMake: 0\nMake: 10\nMake: 1");
}

#[test]
fn a_volumes_own_file_is_neither_covered_nor_given_a_twin() {
    let bundle = Bundle::new();
    bundle.write("volume/loader/a.json", "own ");
    bundle.write("volume/facts", "own");
    let files = json!({
        "mounts": {"/etc/loader/a.json": "/libx"},
        "runMounts": {"/etc/facts": "/libx"},
        "secondChoices": {"/etc/loader": "/usr/share/loader"},
    });
    let after = "cat rootfs/etc/loader/a.json rootfs/etc/facts; test ! -e rootfs/usr";
    assert_eq!(create(&bundle, "mount --bind volume rootfs/etc", files, after), "own own");
}

#[test]
fn a_dangling_link_makes_nothing_in_a_volume() {
    let before = "mount --bind volume rootfs/etc; ln -s /etc/a/b rootfs/run";
    let files = json!({"runMounts": {"/run/facts": "/libx"}});
    let output = Bundle::new().call(before, ("create-files", &files), "ls volume");
    assert_eq!((output.status.success(), &output.stdout[..]), (true, &b""[..]));
}
