//! Runs the built controller with no cluster. Cargo builds a package's program only if the package
//! has a test such as this, and `tests/compatibility` needs that program too.

use std::process::Command;

#[test]
fn it_does_not_start_without_a_name_for_the_election() {
    for args in [&[][..], &["--identity="]] {
        let mut controller = Command::new(env!("CARGO_BIN_EXE_polydra-controller"));
        let output = controller.env_clear().args(args).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains("--identity"), "{error}");
    }
}
