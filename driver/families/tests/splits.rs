//! What rules under `partitions` offer of AMD and Intel GPUs, and which rules are refused.

use std::sync::Arc;

use polydra_model::{Context, Device, Discovery, Host, Journal, PartitionPolicy};
use polydra_sim::{amd, intel, pci};

use crate::*;

const ON_DEMAND: &str = "partitions: [{onDemand: true}]";
const AMD: &str = "amd-0000-05-00-0";
const DUE: &str = "the agent will change its layout once it is free";

fn layout(profiles: &str) -> String {
    format!("partitions: [{{layout: [{profiles}]}}]")
}

fn install_mi300x(tree: &Tree, partitions: u32) {
    let gpu = amd::Gpu { partitions, ..amd::Gpu::mi300x(0x05) };
    amd::install_driver(tree, amd::NEW_DRIVER, &[gpu], 0).unwrap();
}

fn on_demand(found: &Found) -> usize {
    found.0["onDemand"].as_array().map_or(0, Vec::len)
}

/// A discovery as the agent makes it, with this journal entry for the AMD GPU.
fn discover(tree: &Tree, rule: Option<PartitionPolicy>, entry: &str, held: &[&str]) -> Discovery {
    let journal = Journal::new(tree.path("hardware"));
    tree.write(format!("hardware/{AMD}.json"), entry).unwrap();
    let context = Context {
        partitioning: Some(Arc::new(move |_| rule.clone())),
        journal: Some(journal),
        held: held.iter().map(|part| format!("{AMD}--{part}")).collect(),
        ..Context::default()
    };
    served::families().named("amd").unwrap().discover(&Host::new(tree.root()), &context)
}

#[test]
fn parts_on_demand_need_a_driver_that_switches_one_gpu_at_a_time() {
    let (_dir, tree) = empty_host();
    install_mi300x(&tree, 1);
    for (module, kernel, parts) in [
        ("6.16.6", "5.15.0-91-generic", 14),
        ("6.14.14", "6.17.0", 0),
        ("", "6.17.0-8-generic", 14),
        ("", "6.16.12", 0),
    ] {
        tree.write("sys/module/amdgpu/version", module).unwrap();
        tree.write("proc/sys/kernel/osrelease", kernel).unwrap();
        let found = Found::configured(&tree, ON_DEMAND);
        assert_eq!((found.names(), on_demand(&found)), (vec![AMD], parts), "{module} {kernel}");
        if parts == 0 {
            found.assert_problem("or a fixed layout such as `layout: [cpx]`");
        }
    }
}

#[test]
fn a_rule_that_was_written_for_mig_changes_no_gpu_that_cannot_follow_it() {
    for (profile, rule, problem) in [
        ("mi300x-cpx", ON_DEMAND.into(), "someone else has put it in the mode cpx"),
        ("mi300x-x8", layout("3g.40gb"), "the valid choices are [spx], [dpx], [qpx], [cpx]"),
        ("mixed", ON_DEMAND.into(), "its driver offers no compute modes for it"),
        ("intel-arc", ON_DEMAND.into(), "use a fixed layout such as `layout: [vf, vf]`"),
        ("intel-arc", layout("3g.40gb"), "it has no SR-IOV"),
        ("intel-arc", layout("vf"), "someone else has enabled 2 virtual functions"),
    ] {
        let (_dir, tree) = simulate(profile);
        let found = Found::configured(&tree, &rule);
        found.assert_problem(problem);
        assert_eq!((found.devices(), on_demand(&found)), (Found::on(&tree).devices(), 0));
    }
}

#[test]
fn a_mode_that_the_memory_mode_rules_out_is_refused_with_the_valid_choices() {
    let (_dir, tree) = empty_host();
    install_mi300x(&tree, 8);
    for profiles in ["dpx", "spx", "cpx-nps1", "cpx, cpx", "nps1"] {
        let found = Found::configured(&tree, &layout(profiles));
        found.assert_problem(&format!("it cannot have [{profiles}] in the memory mode nps4"));
        found.assert_problem("the valid choices are [qpx], [cpx]");
        assert_eq!(found.devices().len(), 8);
    }
    for profile in ["qpx", "CPX", "cpx-nps4"] {
        Found::configured(&tree, &layout(profile)).assert_problem(DUE);
    }
}

#[test]
fn too_many_functions_or_unbound_ones_are_refused() {
    let (_dir, tree) = empty_host();
    intel::Gpu::b60(1).add(&tree, 0).unwrap();
    intel::Gpu::b60(1).allow_vfs(&tree, 1, 2).unwrap();
    Found::configured(&tree, &layout("vf, vf")).assert_problem(DUE);
    Found::configured(&tree, &layout("vf, vf, vf")).assert_problem("name vf 1 to 2 times");
    tree.facts(&pci::dir(1), &[("sriov_drivers_autoprobe", "0")]).unwrap();
    Found::configured(&tree, &layout("vf"))
        .assert_problem("write 1 to its sriov_drivers_autoprobe");
}

#[test]
fn a_gpu_on_demand_has_the_same_devices_and_labels_in_every_mode() {
    let (_dir, tree) = empty_host();
    let entry = r#"{"version": 1, "before": "spx"}"#;
    let [whole, split] = [1, 4].map(|partitions| {
        install_mi300x(&tree, partitions);
        discover(&tree, Some(PartitionPolicy::OnDemand), entry, &[])
    });
    assert_eq!((whole.on_demand.len(), &whole), (14, &split));

    let without_rule = discover(&tree, None, entry, &["qpx-2"]);
    let names = Vec::from_iter(without_rule.on_demand.iter().map(|part| part.name.clone()));
    assert_eq!(names, [format!("{AMD}--qpx-2")]);
    assert!(without_rule.devices[0].only_in_parts);
}

#[test]
fn a_layout_that_a_reboot_took_is_offered_as_it_was() {
    let (_dir, tree) = empty_host();
    let entry = r#"{"version": 1, "before": "spx", "layout": "qpx"}"#;
    let [made, lost]: [Vec<Device>; 2] = [4, 1].map(|partitions| {
        install_mi300x(&tree, partitions);
        let found = discover(&tree, Some(PartitionPolicy::Layout(vec!["qpx".into()])), entry, &[]);
        assert!(found.layouts_due.is_empty());
        found.devices
    });
    assert_eq!((made.len(), &made), (4, &lost));
}

#[test]
fn a_gpu_whose_journal_entry_cannot_be_used_is_withheld() {
    let (_dir, tree) = empty_host();
    install_mi300x(&tree, 1);
    for entry in ["{", r#"{"version": 2}"#, r#"{"version": 1, "before": "zpx"}"#] {
        let found = discover(&tree, None, entry, &[]);
        assert!(found.devices.is_empty() && found.problems[0].message.contains("cannot read"));
    }
}
