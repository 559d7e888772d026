//! Where hosts keep NVIDIA's driver.

use std::env::consts::ARCH;
use std::fs;

use polydra_families::{Families, Flags};
use polydra_model::{Edits, Host};
use polydra_sim::nvidia::real_driver::{self, Packaging};
use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};

use crate::*;

fn one_gpu() -> (TempDir, Tree) {
    let (dir, tree) = empty_host();
    nvidia::install(&tree, &[Gpu::l4(1, 0)], Layout::Host, VERSION).unwrap();
    (dir, tree)
}

fn move_libraries(tree: &Tree, to: &str) {
    fs::create_dir_all(tree.path(to)).unwrap();
    fs::rename(tree.path(format!("usr/lib/{ARCH}-linux-gnu")), tree.path(to)).unwrap();
}

fn driver_edits(tree: &Tree) -> Edits {
    let families = Families::new(&Flags::default());
    families.named("nvidia").unwrap().shared_edits(&Host::new(tree.root()), &[]).unwrap()
}

#[test]
fn nixos_is_found_behind_its_directory_of_absolute_links() {
    let (_dir, tree) = one_gpu();
    let (package, links) = ("/nix/store/aaaa-nvidia-x11/lib", "/nix/store/bbbb-graphics-drivers");
    move_libraries(&tree, package);
    for file in fs::read_dir(tree.path(package)).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        tree.symlink(format!("{links}/lib/{name}"), format!("{package}/{name}")).unwrap();
    }
    let vulkan = format!("{package}/libGLX_nvidia.so.0");
    let manifest = serde_json::json!({"ICD": {"library_path": vulkan}}).to_string();
    tree.write(format!("{links}/share/vulkan/icd.d/nvidia_icd.{ARCH}.json"), manifest).unwrap();
    for root in [links, package.trim_end_matches("/lib")] {
        let found = Found::at(tree.root(), &["--nvidia-driver-root", root]);
        assert_eq!(found.names(), ["nvidia-0000-01-00-0"], "{root}");
    }

    tree.symlink("run/opengl-driver", links).unwrap();
    for flags in [&[][..], &["--nvidia-driver-root=/run/opengl-driver"]] {
        let found = Found::at(tree.root(), flags);
        found.assert_no_problems();
        assert_eq!(found.names(), ["nvidia-0000-01-00-0"]);
    }
    if tree.has_real_nodes() {
        let edits = driver_edits(&tree);
        assert!(edits.files.mounts.contains_key(Path::new("/etc/vulkan/icd.d/nvidia_icd.json")));
        let library = &edits.libraries[0].files[&format!("libGLX_nvidia.so.{VERSION}")];
        assert!(library.links.contains(Path::new(&vulkan)), "{library:?}");
    }
}

#[test]
fn any_directory_that_the_hosts_linker_cache_names_is_searched() {
    let (_dir, tree) = one_gpu();
    if !tree.has_real_nodes() {
        return polydra_sim::skipped("ldconfig needs root to work under another root");
    }
    move_libraries(&tree, "opt/vendor/gpu");
    Found::on(&tree).assert_problem("is under none of");
    tree.write("etc/ld.so.conf", "/opt/vendor/gpu\n").unwrap();
    assert!(Command::new("/sbin/ldconfig").arg("-r").arg(tree.root()).status().unwrap().success());
    assert_eq!(Found::on(&tree).names(), ["nvidia-0000-01-00-0"]);
    let cuda = &driver_edits(&tree).libraries[0].files[&format!("libcuda.so.{VERSION}")];
    assert!(cuda.host.starts_with("/opt/vendor/gpu"));
}

#[test]
fn a_missing_uvm_node_costs_the_gpu_only_while_its_module_is_not_loaded() {
    let (_dir, tree) = one_gpu();
    tree.remove("dev/nvidia-uvm").unwrap();
    Found::on(&tree).assert_no_problems();
    tree.write("proc/devices", "Character devices:\n195 nvidia\n").unwrap();
    Found::on(&tree)
        .assert_problem("/dev/nvidia-uvm is missing, and its kernel module is not loaded");
    assert!(!tree.path("dev/nvidia-uvm").exists());
}

#[test]
fn on_gke_the_drivers_directory_is_where_its_own_plugin_mounts_it() {
    for (layout, expected) in
        [(Layout::Gke, Some("/home/kubernetes/bin/nvidia")), (Layout::Host, None)]
    {
        let (_dir, tree) = empty_host();
        nvidia::install(&tree, &[Gpu::l4(1, 0)], layout, VERSION).unwrap();
        if !tree.has_real_nodes() {
            return polydra_sim::skipped("making device nodes needs root");
        }
        let mounts = driver_edits(&tree).files.mounts;
        assert_eq!(
            mounts.get(Path::new("/usr/local/nvidia")).and_then(|dir| dir.to_str()),
            expected
        );
    }
}

#[test]
fn both_packagings_of_the_real_driver_give_a_container_the_same_files() {
    let Some(packages) = real_driver::packages() else { return };
    let [debian, flat] = [Packaging::Debian, Packaging::Flat].map(|packaging| {
        let (_dir, tree) = one_gpu();
        real_driver::install(&tree, &packages, packaging).unwrap();
        Found::on(&tree).assert_no_problems();
        tree.has_real_nodes().then(|| {
            let Edits { files, mut libraries, .. } = driver_edits(&tree);
            let libraries = libraries.remove(0).files.into_iter();
            let names = Vec::from_iter(libraries.map(|(file, library)| (file, library.names)));
            (Vec::from_iter(files.mounts.into_keys()), files.links, names)
        })
    });
    assert_eq!(debian, flat);
}
