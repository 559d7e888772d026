//! The stand-in NVML refuses what a GPU would, called through bindings made from NVIDIA's header.

#![cfg(test)]
#![allow(unsafe_code)]

use std::env::consts::ARCH;
use std::ptr::null_mut;

use nvml_wrapper::Nvml;
use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};
use polydra_sim::{Load, Tree, set_load};

const INVALID: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NEEDS_RESET: u32 = 16;
const IN_USE: u32 = 19;
const NO_ROOM: u32 = 23;

#[test]
fn modes_placements_counts_and_busy_instances_follow_the_rules() {
    let dir = tempfile::tempdir().unwrap();
    let tree = Tree::create(dir.path()).unwrap();
    let gpus = [Gpu::h100(1, 0), Gpu::a100(2, 1, None)];
    nvidia::install(&tree, &gpus, Layout::Host, VERSION).unwrap();
    let library = tree.path(format!("usr/lib/{ARCH}-linux-gnu/libnvidia-ml.so.1"));
    let nvml = Nvml::builder().lib_path(library.as_os_str()).init().unwrap();
    let [hopper, ampere] = [0, 1].map(|index| nvml.device_by_index(index).unwrap());
    let create = |profile: u32, placement: [u32; 2]| {
        let (at, mut made) = (placement.as_ptr().cast(), null_mut());
        // SAFETY: the handle is live, and a placement is two unsigned ints.
        let code = unsafe {
            nvml.lib().nvmlDeviceCreateGpuInstanceWithPlacement(
                hopper.handle(),
                profile,
                at,
                &mut made,
            )
        };
        if code == 0 { Ok(made) } else { Err(code) }
    };

    assert_eq!(create(9, [4, 4]), Err(NOT_SUPPORTED));
    assert_eq!([&hopper, &ampere].map(|gpu| gpu.set_mig_mode(true).unwrap()), [0, NEEDS_RESET]);
    assert_eq!(ampere.mig_mode().map(|mode| (mode.current, mode.pending)).unwrap(), (0, 1));
    let (half, _media) = (create(9, [4, 4]).unwrap(), create(20, [0, 1]).unwrap());
    for (profile, placement, code) in [
        (14, [1, 2], INVALID),
        (19, [7, 1], INVALID),
        (19, [2, 2], INVALID),
        (19, [5, 1], NO_ROOM),
        (9, [4, 4], NO_ROOM),
        (20, [1, 1], NO_ROOM),
    ] {
        assert_eq!(create(profile, placement), Err(code), "{profile} at {placement:?}");
    }
    assert!(hopper.set_mig_mode(false).is_err());

    let occupy = |processes| {
        let load = Load { processes, ..Load::default() };
        set_load(&tree, "nvidia-0000-01-00-0--3g-40gb-at4", &load).unwrap();
    };
    let (lib, mut compute) = (nvml.lib(), null_mut());
    // SAFETY: each handle is one that the library gave, and none is used once it is destroyed.
    unsafe {
        assert_eq!(lib.nvmlGpuInstanceCreateComputeInstance(half, 2, &mut compute), 0);
        occupy(1);
        assert_eq!(lib.nvmlComputeInstanceDestroy(compute), IN_USE);
        occupy(0);
        assert_eq!(lib.nvmlGpuInstanceDestroy(half), IN_USE);
        assert_eq!(
            [lib.nvmlComputeInstanceDestroy(compute), lib.nvmlGpuInstanceDestroy(half)],
            [0, 0]
        );
    }

    nvidia::reboot(&tree).unwrap();
    assert_eq!([&hopper, &ampere].map(|gpu| gpu.mig_mode().unwrap().current), [0, 1]);
    assert!(nvidia::modes(&tree, 1).unwrap().instances.is_empty());
}
