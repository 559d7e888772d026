//! Named files, and `--in-place`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use tempfile::TempDir;

use crate::*;

fn write(dir: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> String {
    let path = dir.path().join(name);
    fs::write(&path, bytes).unwrap();
    path.to_str().unwrap().into()
}

#[test]
fn several_files_come_out_as_one_stream() {
    let dir = tempfile::tempdir().unwrap();
    let first = write(&dir, "a.yaml", one_gpu("").trim_end());
    let last = write(&dir, "b.yaml", "\u{feff}kind: Service\n");
    let converted = Converted::attempt(&[&first, "-", &last], EXAMPLE);
    let [a, b] = [&*one_gpu(""), EXAMPLE].map(|input| convert(input).text);
    assert_eq!(converted.text, format!("{a}---\n{b}---\nkind: Service\n"));
    assert_eq!(fs::read_to_string(first).unwrap(), one_gpu("").trim_end());
}

#[test]
fn in_place_replaces_the_file_and_keeps_its_form() {
    let dir = tempfile::tempdir().unwrap();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let path = write(&dir, "real.yaml", windows(EXAMPLE));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let link = dir.path().join("link.yaml");
    symlink("real.yaml", &link).unwrap();
    let open_before = fs::File::open(&path).unwrap();

    let converted = Converted::attempt(&["--in-place", link.to_str().unwrap()], "");
    assert_eq!((&*converted.text, converted.code), ("", Some(0)));
    assert_eq!(fs::read_to_string(&path).unwrap(), convert(EXAMPLE).text.replace('\n', "\r\n"));
    assert_eq!(std::io::read_to_string(open_before).unwrap(), windows(EXAMPLE));
    let written = fs::metadata(&path).unwrap();
    assert_eq!(written.mode() & 0o777, 0o640);
    assert!(link.is_symlink());
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);

    assert_eq!(Converted::attempt(&["-i", &path], "").code, Some(0));
    assert_eq!(fs::metadata(&path).unwrap().ino(), written.ino(), "written with no change");
}

#[test]
fn a_bad_file_is_named_and_does_not_stop_the_next() {
    let dir = tempfile::tempdir().unwrap();
    let latin = write(&dir, "latin.yaml", b"a: b\n# gr\xf6\xdfe\n");
    let templated = write(&dir, "templated.yaml", asking("nvidia.com/gpu: $N", ""));
    let good = write(&dir, "good.yaml", EXAMPLE);
    let missing = format!("{good}.missing");
    let folder = dir.path().to_str().unwrap();
    let converted = Converted::attempt(&["-i", &latin, &missing, folder, &templated, &good], "");
    assert_eq!(converted.code, Some(1));
    converted.assert_says(&format!("{latin}: error: line 2: expected UTF-8"));
    converted.assert_says(&format!("{missing}: error: No such file"));
    converted.assert_says(&format!("{folder}: error: Is a directory"));
    converted.assert_says(&format!("{templated}:8: error: "));
    assert_eq!(fs::read(latin).unwrap(), b"a: b\n# gr\xf6\xdfe\n");
    assert_eq!(fs::read_to_string(good).unwrap(), convert(EXAMPLE).text);
}

#[test]
fn standard_input_cannot_be_rewritten() {
    let converted = Converted::attempt(&["--in-place"], "");
    assert_eq!(converted.code, Some(1));
    converted.assert_says("--in-place needs files");
}
