//! What a pod gets of NVIDIA's real user-space driver, as real loaders find it. With no kernel
//! module behind it, the driver loads and then finds no GPU.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use polydra_sim::nvidia::VERSION;
use polydra_sim::nvidia::real_driver::{self, Packaging};

use crate::harness::*;

const IMAGE: &str = "loaders:local";
const PROFILE: &str = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf";
const FACTS: &str = "/var/run/kubernetes.io/dra-device-attributes/*/*/*/*.json";

/// Puts the real driver on the NVIDIA node, and an image with the real loaders on every node.
fn with_real_driver(packaging: Packaging) -> Option<Case> {
    let packages = real_driver::packages()?;
    let case = Case::new();
    let tree = case.empty(NVIDIA);
    let staged = tempfile::tempdir_in(tree.root().parent().unwrap()).unwrap();
    let host = polydra_sim::build(NVIDIA.profile, staged.path()).unwrap();
    real_driver::install(&host, &packages, packaging).unwrap();
    // The hardware comes last, so that no discovery sees half a driver.
    for part in [".polydra-sim", "etc", "usr", "lib", "dev", "proc", "sys"] {
        tree.remove(part).unwrap();
        fs::rename(host.path(part), tree.path(part)).unwrap();
    }
    NVIDIA.await_published(8);

    static IMAGE_IS_LOADED: std::sync::Once = std::sync::Once::new();
    IMAGE_IS_LOADED.call_once(|| {
        load_image("loaders", &[], |rootfs| {
            // The shell then runs on the loaders' glibc, which is newer than its own or the same.
            let script = r#"cp -a --remove-destination "$POLYDRA_LOADERS"/{etc,usr} .
                ln -sf /usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 lib64/
                chroot . /usr/bin/ldconfig"#;
            let copied = Command::new("bash").args(["-ec", script]).current_dir(rootfs).status();
            assert!(copied.unwrap().success());
        });
    });
    Some(case)
}

fn pod_with_loaders(case: &Case, name: &str, devices: &[&str]) -> Value {
    let claims = Vec::from_iter((0..devices.len()).map(|index| format!("{name}{index}")));
    for (claim, device) in claims.iter().zip(devices) {
        case.claim(claim, only(device));
    }
    let mut pod = pod(name, &Vec::from_iter(claims.iter().map(String::as_str)));
    pod["spec"]["containers"][0]["image"] = IMAGE.into();
    pod
}

/// Whether the dynamic loader ran the initializer of a library with this name for the program.
fn loads(case: &Case, pod: &str, program: &str, library: &str) -> bool {
    let trace = case.sh(pod, &format!("LD_DEBUG=files {program} 2>&1 | grep 'calling init'; true"));
    trace.lines().any(|line| line.contains(&format!("/{library}")))
}

fn assert_loaders_find_the_driver(case: &Case, pod: &str) {
    for (program, library) in [
        ("vulkaninfo --summary", "libGLX_nvidia.so.0"),
        ("clinfo", "libnvidia-opencl.so.1"),
        (&format!("eglinfo.{ARCH}-linux-gnu"), "libEGL_nvidia.so.0"),
        ("load-cuda", "libcuda.so.1"),
    ] {
        assert!(loads(case, pod, program, library), "{program} in {pod} does not load {library}");
    }
}

#[test]
fn in_either_packaging_every_library_is_whole_and_the_real_loaders_load_the_driver() {
    for packaging in [Packaging::Debian, Packaging::Flat] {
        let Some(case) = with_real_driver(packaging) else { return };
        case.apply(&pod_with_loaders(&case, "pod", &[NVIDIA.first, NVIDIA.second]));
        case.apply(&pod_with_loaders(&case, "without", &[]));
        case.await_running("pod");
        case.await_running("without");
        assert_loaders_find_the_driver(&case, "pod");
        assert!(!loads(&case, "without", "vulkaninfo --summary", "libGLX_nvidia"));

        // The loader is asked what each library of the packages needs, and must find it all.
        let mut find = Command::new("find");
        find.arg(real_driver::packages().unwrap()).args(["-type", "f", "-name", "*.so*"]);
        let shipped = String::from_utf8(find.args(["-printf", "%f "]).output().unwrap().stdout);
        let script = format!(
            r#"for name in {}; do
                file=$(ls /usr/lib/{{{ARCH}-linux-gnu,xorg/modules/*}}/$name 2>/dev/null)
                [[ -s $file ]] &&
                  LD_TRACE_LOADED_OBJECTS=1 /lib64/ld-linux-x86-64.so.2 $file | grep 'not found' ||
                  echo "${{file:+whole}}"
            done"#,
            shipped.as_ref().unwrap()
        );
        let count = shipped.unwrap().split_whitespace().count();
        assert!(count > 30);
        assert_eq!(case.sh("pod", &script), vec!["whole"; count].join("\n"), "{packaging:?}");

        let libraries = format!("/usr/lib/{ARCH}-linux-gnu");
        case.sh(
            "pod",
            &format!(
                "ls -L {libraries}/{{gbm/nvidia-drm_gbm.so,vdpau/libvdpau_nvidia.so.1}} \
                 /usr/share/nvidia/nvoptix.bin \
                 /usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json \
                 /etc/vulkan/implicit_layer.d/nvidia_layers.json \
                 /usr/lib/xorg/modules/extensions/libglxserver_nvidia.so \
                 /usr/share/X11/xorg.conf.d/nvidia-drm-outputclass.conf \
                 /usr/bin/nvidia-{{smi,debugdump,cuda-mps-control,cuda-mps-server}} \
                 /lib/firmware/nvidia/{VERSION}/gsp_ga10x.bin"
            ),
        );
        let musl =
            format!("/lib/ld-musl-{ARCH}.so.1 --list {libraries}/libnvidia-encode.so.1 2>&1; true");
        assert_contains(
            &case.sh("pod", &musl),
            &format!("libnvcuvid.so.1 => {libraries}/libnvcuvid.so.1"),
        );
        // The two claims' GPUs have the minors 2 and 3.
        assert_contains(
            &case.sh("pod", &format!("cat {PROFILE}")),
            r#""EGLVisibleDGPUDevices", 0xc]"#,
        );
    }
}

#[test]
fn a_pod_starts_with_a_volume_in_the_way_and_gets_all_else() {
    let Some(case) = with_real_driver(Packaging::Debian) else { return };
    // A volume at these places hides the image's programs or libraries, so it holds a copy of them.
    let copies = "/var/lib/volumes";
    let image = NVIDIA.path(copies);
    drop(fs::remove_dir_all(&image));
    fs::create_dir(&image).unwrap();
    let mut copy = pod_with_loaders(&case, "unused", &[]);
    copy["spec"]["nodeName"] = NVIDIA.name.into();
    case.apply(&copy);
    case.await_running("unused");
    let id = text(&case.pod("unused")["status"]["containerStatuses"][0]["containerID"]);
    let root = id.replace("containerd://", "/run/containerd/io.containerd.runtime.v2.task/k8s.io/");
    NVIDIA.sh(&format!(
        "cp -a {root}/rootfs/usr {root}/rootfs/etc {copies}; mkdir -p {copies}/var/run"
    ));
    let listing = || NVIDIA.sh(&format!("cd {copies}; find usr | sort; find etc | sort"));

    let places = ["/etc", "/usr/lib", "/usr/bin", "/var/run"];
    let volumes = places.into_iter().flat_map(|place| [(place, true), (place, false)]);
    let before = listing();
    let pods = volumes.zip(NVIDIA.await_published(8)).map(|((place, read_only), device)| {
        let name = format!("{}{}", if read_only { "ro" } else { "rw" }, place.replace('/', "-"));
        let mut pod = pod_with_loaders(&case, &name, &[&device]);
        pod["spec"]["automountServiceAccountToken"] = false.into();
        pod["spec"]["volumes"] =
            json!([{"name": "v", "hostPath": {"path": format!("{copies}{place}")}}]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "v", "mountPath": place, "readOnly": read_only}]);
        if (place, read_only) == ("/var/run", false) {
            pod["spec"]["volumes"] = json!([{"name": "v", "emptyDir": {}}]);
        }
        case.apply(&pod);
        (name, place, read_only)
    });
    for (name, place, read_only) in Vec::from_iter(pods) {
        case.await_running(&name);
        assert_contains(&case.sh(&name, "load-cuda"), &format!("/libcuda.so.{VERSION}"));
        assert!(loads(&case, &name, "vulkaninfo --summary", "libGLX_nvidia.so.0"), "{name}");
        assert!(
            loads(&case, &name, &format!("eglinfo.{ARCH}-linux-gnu"), "libEGL_nvidia"),
            "{name}"
        );
        // OpenCL's loader reads only /etc.
        assert_eq!(loads(&case, &name, "clinfo", "libnvidia-opencl"), place != "/etc", "{name}");
        case.sh(&name, "PATH=$PATH:/usr/local/bin type nvidia-smi");
        let facts = case.sh(&name, &format!("cat {FACTS} 2>/dev/null; true"));
        assert_eq!(
            facts.contains("DeviceMetadata"),
            (place, read_only) != ("/var/run", true),
            "{name}"
        );
    }
    assert_eq!(listing(), before);
}

#[test]
fn a_pod_with_a_user_namespace_gets_it_all() {
    let Some(case) = with_real_driver(Packaging::Debian) else { return };
    // In a user namespace the runtime mounts the node's own /dev/NAME, which a real node has.
    for name in ["nvidia2", "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"] {
        let number = NVIDIA.tree().path("dev").join(name).metadata().unwrap().rdev();
        let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
        NVIDIA.sh(&format!("mknod -m 666 /dev/{name} c {major} {minor}"));
    }
    case.finally(|| drop(NVIDIA.sh("rm /dev/nvidia*")));
    let mut pod = pod_with_loaders(&case, "pod", &[NVIDIA.first]);
    pod["spec"]["hostUsers"] = false.into();
    case.apply(&pod);
    case.await_running("pod");

    let users = case.sh("pod", "cat /proc/self/uid_map");
    assert_ne!(users.split_whitespace().nth(1), Some("0"), "{users}");
    assert_eq!(case.usable_gpus("pod"), "/dev/nvidia2");
    assert_loaders_find_the_driver(&case, "pod");
    assert_contains(&case.sh("pod", &format!("cat {FACTS}")), "DeviceMetadata");
    // What the hook made belongs to the container's root.
    case.sh("pod", "ldconfig && : >/etc/ld.so.conf.d/mine.conf && load-cuda");
}

/// This uses stand-ins, so that it runs where the real driver cannot be fetched.
#[test]
fn the_hosts_loader_files_reach_a_pod_unless_they_point_nowhere() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    let manifest = |library| json!({"ICD": {"library_path": library}}).to_string();
    for (path, library) in [
        ("vulkan/icd.d/nvidia_icd.json", "libGLX_nvidia.so.0"),
        ("glvnd/egl_vendor.d/10_nvidia.json", "libEGL_nvidia.so.0"),
        ("egl/egl_external_platform.d/15_nvidia_gbm.json", "libnvidia-egl-gbm.so.1"),
    ] {
        tree.write(format!("usr/share/{path}"), manifest(library)).unwrap();
    }
    tree.symlink("etc/OpenCL/vendors/nvidia.icd", "/absent").unwrap();
    case.run("pod", NVIDIA.first);
    let script = "shopt -s nullglob; echo /{etc,usr/share}/{vulkan,glvnd,egl,OpenCL}/*/*";
    assert_eq!(
        case.sh("pod", script),
        "/etc/vulkan/icd.d/nvidia_icd.json /usr/share/glvnd/egl_vendor.d/10_nvidia.json"
    );
}

#[test]
fn a_pod_gets_nvidia_uvm_from_a_host_that_has_no_node_for_it() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    let number = tree.path("dev/nvidia-uvm").metadata().unwrap().rdev();
    tree.remove("dev/nvidia-uvm").unwrap();
    case.run("pod", NVIDIA.first);
    assert_contains(
        &case.sh("pod", "ls -l /dev/nvidia-uvm"),
        &format!(" {}, 0 ", rustix::fs::major(number)),
    );
}
