//! Devices whose drivers do not clear memory between tenants.

use polydra_sim::{amd, neuron, nvidia, pci};

use crate::*;

const ONE_TENANT: &str = "health: [{ignore: [memory-not-cleared]}]";

#[test]
fn gaudi_cards_are_offered_only_if_their_driver_is_known_to_scrub() {
    const PARAMETER: &str = "sys/module/habanalabs/parameters/memory_scrub";
    let (_dir, tree) = simulate("gaudi3x8");
    let assert_withheld = |cause: &str| {
        let found = Found::on(&tree);
        assert_eq!(found.unhealthy().len(), 8, "{cause}");
        found.assert_problem(cause);
        found.assert_problem("load the habanalabs module with memory_scrub=1");
        Found::configured(&tree, ONE_TENANT).assert_no_problems();
    };
    for on in ["1\n", "Y\n"] {
        tree.write(PARAMETER, on).unwrap();
        Found::on(&tree).assert_no_problems();
    }
    for (value, cause) in [("0\n", "does not clear"), ("N\n", "does not clear"), ("?", "unknown")] {
        tree.write(PARAMETER, value).unwrap();
        assert_withheld(cause);
    }
    tree.remove(PARAMETER).unwrap();
    assert_withheld("there is no /sys/module/habanalabs/parameters/memory_scrub");
}

#[test]
fn nvidia_gpus_are_withheld_if_a_parameter_turns_clearing_off() {
    let (_dir, tree) = simulate("h100x8");
    for (name, value, count, remedy) in [
        ("RegistryDwords", "\"RMDisableScrubOnFree=1\"", 8, "Free in NVreg_RegistryDwords,"),
        ("RegistryDwordsPerDevice", "\"pci=2a:00.0;RMDisableScrubOnFree=1\"", 1, "PerDevice,"),
        ("InitializeSystemMemoryAllocations", "0", 8, "SystemMemoryAllocations=1"),
    ] {
        nvidia::set_parameters(&tree, &[(name, value)]).unwrap();
        let found = Found::on(&tree);
        assert_eq!(found.unhealthy().len(), count, "{name}");
        found.assert_problem(remedy);
        Found::configured(&tree, ONE_TENANT).assert_no_problems();
    }
    tree.remove("proc/driver/nvidia/params").unwrap();
    let found = Found::on(&tree);
    found.assert_problem("cannot tell from /proc/driver/nvidia/params whether the driver clears");
    assert_eq!(found.unhealthy(), [0; 0]);
}

#[test]
fn neuron_chips_that_cannot_be_cleared_are_withheld() {
    for (product, cause) in [("Inferentia", "cannot clear"), ("Trainium9", "unknown how to clear")]
    {
        let (_dir, tree) = empty_host();
        let instance = neuron::Instance { kind: "unlisted", product, chips: 1, ..neuron::INF2 };
        instance.install(&tree).unwrap();
        let found = Found::on(&tree);
        assert_eq!(found.unhealthy().len(), 1, "{product}");
        found.assert_problem(cause);
        assert_eq!(Found::configured(&tree, ONE_TENANT).unhealthy(), [0; 0]);
    }
}

#[test]
fn an_amd_partition_that_has_yet_to_be_made_needs_no_clearing() {
    let (_dir, tree) = empty_host();
    amd::install(&tree, &[amd::Gpu::mi300x(5)], 0).unwrap();
    let served = served::Served::on(&tree, "amd");
    let clear = |name| served.family.clearing().unwrap().clear(&served.host, name).unwrap();
    let shader = tree.path(pci::dir(5)).join("run_cleaner_shader");
    clear("amd-0000-05-00-0");
    assert!(!shader.exists());
    std::fs::write(&shader, "").unwrap();
    clear("amd-0000-05-00-0--cpx-1");
    clear("amd-0000-05-00-0");
    assert_eq!(std::fs::read_to_string(&shader).unwrap(), "0\n");
    // A GPU that is off the bus may be back before its pod starts.
    assert!(served.family.clearing().unwrap().clear(&served.host, "amd-0000-06-00-0").is_err());
}
