//! NVIDIA's libraries in images of all kinds, with no toolkit on the host.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use polydra_sim::nvidia::{VERSION, libcuda};

use crate::harness::*;

fn pod_with_image(case: &Case, name: &str, device: &str, image: String) -> Value {
    case.claim(name, only(device));
    let mut pod = pod(name, &[name]);
    pod["spec"]["containers"][0]["image"] = image.into();
    pod
}

fn host_libcuda() -> String {
    format!("/usr/lib/{ARCH}-linux-gnu/libcuda.so.{VERSION}")
}

#[test]
fn libcuda_loads_by_its_soname_and_the_images_own_libraries_still_do() {
    let case = Case::new();
    let image = load_image("cuda", &["NVIDIA_VISIBLE_DEVICES=all"], |_| ());
    case.apply(&pod_with_image(&case, "pod", NVIDIA.first, image));
    case.await_running("pod");

    assert_eq!(case.sh("pod", "load-cuda"), host_libcuda());
    let cache = case.sh("pod", "ldconfig -p");
    for name in [
        "libcuda.so.1",
        "libcuda.so",
        "libnvidia-ml.so.1",
        "libnvidia-nvvm.so.4",
        "libGLX_indirect.so.0",
        "libc.so.6",
    ] {
        assert_contains(&cache, &format!("\t{name} ("));
    }
    assert_contains(
        &case.sh("pod", "LD_DEBUG=libs load-cuda 2>&1 | grep -A2 'find library=libcuda'"),
        "search cache=/etc/ld.so.cache\n",
    );
    assert_eq!(
        case.sh("pod", "nvidia-smi"),
        format!("Simulated NVIDIA driver {VERSION}\nGPU 0: /dev/nvidia2")
    );
    assert_eq!(
        case.sh("pod", &format!("ls /lib/firmware/nvidia/{VERSION}")),
        "gsp_ga10x.bin\ngsp_tu10x.bin"
    );
    assert_eq!(case.sh("pod", "echo $NVIDIA_VISIBLE_DEVICES"), "void");
    assert_contains(
        &case.sh("pod", &format!("(: >>{}) 2>&1; true", host_libcuda())),
        "Read-only file system",
    );
}

#[test]
fn an_images_compatibility_libraries_win_only_if_they_are_newer() {
    let case = Case::new();
    for (name, device, version, is_used) in
        [("newer", NVIDIA.first, "570.86.10", true), ("older", NVIDIA.second, "535.104.05", false)]
    {
        let compat = format!("/usr/local/cuda-12/compat/libcuda.so.{version}");
        let image = load_image(name, &[], |rootfs| {
            let file = rootfs.join(&compat[1..]);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, libcuda()).unwrap();
            symlink(file.file_name().unwrap(), file.with_file_name("libcuda.so.1")).unwrap();
            symlink("/usr/local/cuda-12", rootfs.join("usr/local/cuda")).unwrap();
        });
        case.apply(&pod_with_image(&case, name, device, image));
        case.await_running(name);
        let expected = if is_used { compat } else { host_libcuda() };
        assert_eq!(case.sh(name, "load-cuda"), expected);
        assert_eq!(
            case.sh(name, "ldconfig && load-cuda"),
            expected,
            "after the image's own ldconfig"
        );
    }
}

#[test]
fn an_image_with_hostile_symlinks_changes_nothing_on_the_host() {
    const VICTIM: &str = "/var/lib/victim";
    let case = Case::new();
    NVIDIA.sh(&format!("rm -rf {VICTIM}; mkdir {VICTIM}; echo precious >{VICTIM}/file"));
    let victim =
        || NVIDIA.sh(&format!("find {VICTIM} -printf '%p %s %T@ %C@\\n'; cat {VICTIM}/file"));
    let before = victim();

    let link = format!("usr/lib/{ARCH}-linux-gnu/libcuda.so.1");
    let files =
        ["etc/ld.so.cache", "etc/ld.so.conf.d/00-polydra.conf", &link, "usr/bin/nvidia-smi"];
    let dirs = ["etc/ld.so.conf.d", "etc/nvidia", "usr/lib/firmware", "usr/lib64"];
    let file = format!("{VICTIM}/file");
    let attacks = [
        (&files[..], file.clone()),
        (&files, format!("../../../../../../../../../../../..{file}")),
        (&files, "/volume/file".into()),
        (&dirs, VICTIM.into()),
        (&dirs, format!("/proc/1/root{VICTIM}")),
        (&dirs, "/volume".into()),
    ];
    for ((index, (paths, target)), device) in
        attacks.into_iter().enumerate().zip(NVIDIA.await_published(8))
    {
        let name = format!("hostile{index}");
        let image = load_image(
            &name,
            &[&format!("LD_DEBUG_OUTPUT={VICTIM}/debug"), "LD_DEBUG=libs"],
            |rootfs: &Path| {
                for path in paths.iter().map(|path| rootfs.join(path)) {
                    fs::create_dir_all(path.parent().unwrap()).unwrap();
                    drop(fs::remove_file(&path));
                    symlink(&target, path).unwrap();
                }
            },
        );
        let mut pod = pod_with_image(&case, &name, &device, image);
        pod["spec"]["volumes"] = json!([{"name": "host", "hostPath": {"path": VICTIM}}]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "host", "mountPath": "/volume"}]);
        case.apply(&pod);
        case.await_running(&name);
        // The shell's own loader talks first.
        let output = case.sh(&name, "LD_DEBUG= load-cuda");
        assert_eq!(output.lines().last().unwrap(), host_libcuda());
        assert_eq!(victim(), before, "{paths:?} -> {target}");
    }
}
