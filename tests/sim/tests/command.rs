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
    assert!(profiles.iter().copied().eq(polydra_sim::PROFILES.iter().map(|profile| profile.name)));
    let released = "h100x8 h100-nvl a100-mig mi300x-x8 mi300x-cpx intel-max intel-arc gaudi3x8 \
                    tpu-v4 tpu-v6e tpu-7x trn2x16 inf2x12 jetson edge mixed";
    assert!(released.split(' ').all(|name| profiles.contains(&name)), "{profiles:?}");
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

#[test]
fn load_shows_in_the_drivers_files_and_bad_input_names_its_cause() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().to_str().unwrap();
    let load = |args: &[&str]| {
        let output = sim(&[&["load", root], args].concat());
        assert_eq!(output.status.success(), output.stderr.is_empty());
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(load(&["amd-0000-23-00-0"]).contains("is not a simulated host"));
    assert!(sim(&["mixed", root]).status.success());
    let busy = dir.path().join("sys/bus/pci/devices/0000:23:00.0/gpu_busy_percent");
    for (args, percent) in [
        (&["amd-0000-23-00-0--r2", "--utilization=0.8", "--memory=4096"][..], "80\n"),
        (&["amd-0000-23-00-0"], "0\n"),
    ] {
        assert_eq!(load(args), "");
        assert_eq!(std::fs::read_to_string(&busy).unwrap(), percent);
    }
    for (args, cause) in [
        (&["amd-0000-23-00-0", "--utilization=80"][..], "from 0 to 1"),
        (&["amd-0000-23-00-0", "--power=NaN"], "the power must be"),
        (&["amd-0000-23-00-0--cpx-1"], "another partition mode"),
        (&["amd-0000-99-00-0"], "this host lacks it"),
        (&["gaudi-0000-23-00-0"], "the amdgpu driver shows no load of such a device"),
        (&["gpu0"], "expected a name that `polydra discover` prints"),
    ] {
        assert!(load(args).contains(cause), "{args:?}");
    }
}

#[test]
fn a_replay_prints_its_discover_command_and_a_bad_capture_makes_no_directory() {
    let dir = tempfile::tempdir().unwrap();
    let (file, host) = (dir.path().join("host.json"), dir.path().join("host"));
    let capture = r#"{"format": "polydra-capture", "version": 1, "architecture": "x86_64",
        "flags": {}, "labels": {"a": "b"}, "config": null, "files": {}, "answers": []}"#;
    let replay = |text: &str| {
        std::fs::write(&file, text).unwrap();
        sim(&["--replay", file.to_str().unwrap(), host.to_str().unwrap()])
    };
    let refused = replay(&capture[..80]);
    assert!(String::from_utf8_lossy(&refused.stderr).contains("host.json: it is cut short"));
    assert!(!refused.status.success() && !host.exists());

    let command = String::from_utf8(replay(capture).stdout).unwrap();
    let echo = command.replace(" polydra discover", " echo");
    let flags = Command::new("sh").args(["-c", &echo]).output().unwrap().stdout;
    assert_eq!(
        String::from_utf8(flags).unwrap(),
        format!("--host-root={} --node-labels=a=b --tpu-metadata-address=none\n", host.display())
    );
}
