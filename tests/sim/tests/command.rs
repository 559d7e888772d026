#![cfg(test)]

use std::process::{Command, Output};

fn sim(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_polydra-sim")).args(args).output().unwrap()
}

#[test]
fn every_listed_profile_builds_and_replaces_the_last() {
    let dir = tempfile::tempdir().unwrap();
    let list = String::from_utf8(sim(&["--list"]).stdout).unwrap();
    let profiles: Vec<_> = list.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(
        profiles,
        [
            "h100x8",
            "h100-nvl",
            "a100-mig",
            "mi300x-x8",
            "mi300x-cpx",
            "intel-max",
            "intel-arc",
            "gaudi3x8",
            "tpu-v4",
            "tpu-v6e",
            "tpu-7x",
            "trn2x16",
            "inf2x12",
            "jetson",
            "edge",
            "mixed"
        ]
    );
    for profile in profiles {
        assert!(sim(&[profile, dir.path().to_str().unwrap()]).status.success(), "{profile}");
        assert_eq!(dir.path().join("dev/nvidia7").exists(), profile == "h100x8");
    }
}

#[test]
fn a_directory_with_other_files_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("thesis"), "").unwrap();
    let output = sim(&["mixed", dir.path().to_str().unwrap()]);
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("is not empty")
    );
    assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 1);
}
