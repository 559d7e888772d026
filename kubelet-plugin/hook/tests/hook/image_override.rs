//! Whether the image's libraries win over the host's.
//!
//! The notes have the form and the lists of real compatibility packages.

use polydra_fuzz::check;

use super::*;

const OF_575: &str = r#"{"format":1,"API version":"12.9","driver":[535,550,560,565,570,575]}"#;
const OF_590: &str = r#"{"format":1,"API version":"13.1","driver":[535,550,570,575,580,590]}"#;

/// Builds a shared library with this note, if any.
/// As in some real libraries, the note states more bytes than its section has.
fn library(note: Option<&str>) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    let source = note.map(|json| {
        format!(
            ".section .note.suits,\"a\",%note\n.balign 4\n.long 19, {}, 0\n.asciz \"Vendor \
             Corporation\"\n.balign 4\n.ascii {json:?}\n",
            json.len() + 2
        )
    });
    fs::write(dir.path().join("note.s"), source.unwrap_or_default()).unwrap();
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-Wl,-z,noexecstack", "note.s"]).current_dir(&dir);
    assert!(compile.status().unwrap().success());
    fs::read(dir.path().join("a.out")).unwrap()
}

fn wins(library: &[u8], version: &str, host_version: &str, rule: &Value) -> bool {
    let (bundle, mut libraries) = (Bundle::new(), libraries());
    bundle.write(&format!("rootfs/opt/compat/libx.so.{version}"), library);
    symlink(format!("libx.so.{version}"), bundle.path("rootfs/opt/compat/libx.so.1")).unwrap();
    libraries["imageOverride"]["hostVersion"] = host_version.into();
    libraries["imageOverride"]["rule"] = rule.clone();
    printed(&bundle.call("", ("link-libraries", &libraries), ""));
    let cached = entries(&bundle.path("rootfs/etc/ld.so.cache"));
    cached.iter().any(|line| line.ends_with("=> /opt/compat/libx.so.1"))
}

#[test]
fn a_newer_library_wins_on_the_branches_that_its_note_lists() {
    let rule = json!({"listsHostIn": "driver"});
    for (note, version, host, expected) in [
        (Some(OF_590), "590.44.01", "550.163.01", true),
        (Some(OF_590), "590.44.01", "525.147.05", false),
        (Some(OF_590), "590.44.01", "560.35.03", false),
        (Some(OF_590), "590.44.01", "565.57.01", false),
        (Some(OF_575), "575.57.08", "575.51.03", true),
        (Some(OF_575), "575.57.08", "575.57.08", false),
        (Some(OF_575), "575.57.08", "580.65.06", false),
        (None, "570.86.10", "550.163.01", true),
        (None, "550.200.01", "550.163.01", false),
        (Some(r#"{"driver":[550],}"#), "590.44.01", "550.163.01", false),
    ] {
        assert_eq!(wins(&library(note), version, host, &rule), expected, "{version} on {host}");
    }
}

#[test]
fn where_files_have_no_driver_version_the_notes_own_version_decides() {
    let rule = json!({"newerVersionIn": "API version"});
    for (note, host, expected) in
        [(Some(OF_590), "12.6", true), (Some(OF_590), "13.1", false), (None, "0.1", false)]
    {
        assert_eq!(wins(&library(note), "1.1", host, &rule), expected, "{host}");
    }
}

#[test]
fn a_damaged_library_never_costs_the_container() {
    let (intact, rule) = (library(Some(OF_590)), json!({"listsHostIn": "driver"}));
    assert!(!wins(&intact[..intact.len() / 2], "590.44.01", "550.163.01", &rule));
    check(60, |rng| {
        let mut damaged = intact.clone();
        for _ in 0..rng.u8(1..12) {
            let near = rng.usize(..1600);
            let offset = *polydra_fuzz::pick(rng, &[near % 64, near, intact.len() - 1 - near]);
            damaged[offset] = *polydra_fuzz::pick(rng, &[0, 0x7f, 0xff]);
        }
        // No damage makes it newer than this host.
        assert!(!wins(&damaged, "590.44.01", "590.48.01", &rule));
    });
}
