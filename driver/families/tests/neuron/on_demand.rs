//! Single Neuron cores beside whole chips.

use std::collections::BTreeSet;
use std::sync::Arc;

use polydra_model::{Context, Device, Labels, PartitionPolicy};
use polydra_sim::neuron;

use crate::served::{Served, pairs};
use crate::*;

const PAIRING: &str = "opt/aws/neuron/logical_nc_config";

fn on_demand(tree: &Tree, held: &[&str]) -> Served {
    let served = Served::on(tree, "neuron");
    let context = Context {
        held: held.iter().map(ToString::to_string).collect(),
        partitioning: Some(Arc::new(|_| Some(PartitionPolicy::OnDemand))),
        ..Context::default()
    };
    Served { found: served.family.discover(&served.host, &context), ..served }
}

impl Served {
    fn set(&self, chips: &[usize], cores: &[usize]) -> Vec<&Device> {
        let cores = cores.iter().map(|core| &self.found.on_demand[*core]);
        self.devices(chips.iter().copied()).into_iter().chain(cores).collect()
    }

    fn env(&self, chips: &[usize], cores: &[usize]) -> Labels {
        self.family.shared_edits(&self.host, &self.set(chips, cores)).unwrap().env
    }

    fn refusal(&self, chips: &[usize], cores: &[usize]) -> String {
        self.refuse_set(&self.set(chips, cores)).unwrap_or_default()
    }

    fn sized(&self, device: &Device, size: &str) -> Result<Labels, String> {
        self.settings_env(device, &pairs(&format!("logicalCoreSize={size}")))
    }
}

#[test]
fn a_core_overlaps_its_chip_and_no_other_core() {
    let (_dir, tree) = simulate("trn2x16");
    neuron::join_ultraserver(&tree, 0xab00, 3).unwrap();
    let found = on_demand(&tree, &[]).found;
    assert_eq!((found.devices.len(), found.on_demand.len(), found.problems), (16, 64, vec![]));
    for (chip, cores) in found.devices.iter().zip(found.on_demand.chunks(4)) {
        let taken = Vec::from_iter(cores.iter().flat_map(|core| core.slots.clone()));
        assert_eq!((taken.len(), &BTreeSet::from_iter(taken)), (4, &chip.slots));
        for core in cores {
            assert_eq!((core.parent.as_ref(), core.memory.sold_gib), (Some(&chip.id), 24));
            let efa = |device: &Device| device.groups["resource.aws.com/devicegroup1_id"].clone();
            assert_eq!(efa(core), efa(chip));
            // The PCI address adds three, where an ioctl gives it.
            assert!(core.attributes().len() + core.capacity().len() + 3 <= 32);
        }
    }
    assert_eq!(found.on_demand[5].listing.as_ref().unwrap().resource, "aws.amazon.com/neuroncore");
    let groups = [&found.devices[5], &found.on_demand[5]].map(|device| &device.groups["group4"]);
    assert_eq!(groups, ["neuron-4-7", "neuron-core-4-7"]);
}

#[test]
fn a_chips_fault_is_its_cores_too() {
    let (_dir, tree) = simulate("inf2x12");
    tree.facts(&neuron::dir(1), &[("stats/hardware/sram_ecc_uncorrected", "1")]).unwrap();
    tree.remove("dev/neuron2").unwrap();
    let found = on_demand(&tree, &[]).found;
    let is_bad = |core: &Device| core.fault.is_some() || !core.vitals.signals.is_empty();
    let bad = (0..24).filter(|place| is_bad(&found.on_demand[*place]));
    assert_eq!((Vec::from_iter(bad), found.problems.len()), (vec![2, 3, 4, 5], 1));
}

#[test]
fn beside_a_core_a_chip_counts_as_all_of_its_own() {
    let (_dir, tree) = simulate("inf2x12");
    let served = on_demand(&tree, &[]);
    assert_eq!(served.env(&[2], &[3, 6]), pairs("NEURON_RT_VISIBLE_CORES=3-6"));
    assert_eq!(served.refusal(&[2], &[3, 6]), "");
    assert!(served.refusal(&[2], &[2]).contains("consecutive cores, and 2,4,5 are not"));
    assert_eq!(served.env(&[2, 3], &[]), Labels::new());
}

#[test]
fn chips_that_choose_their_core_size_do_not_mix_with_cores() {
    let (_dir, tree) = simulate("trn2x16");
    let served = on_demand(&tree, &[]);
    assert!(served.refusal(&[1, 2, 3], &[3]).contains("whole Trainium2 chips or single cores"));
    assert_eq!([served.refusal(&[0, 1, 2, 3], &[]), served.refusal(&[], &[5, 6])], ["", ""]);
    assert_eq!(
        served.env(&[], &[6, 5]),
        pairs("NEURON_RT_VISIBLE_CORES=5-6 NEURON_LOGICAL_NC_CONFIG=2")
    );
}

#[test]
fn only_whole_chips_that_can_pair_their_cores_choose_the_size() {
    let served = on_demand(&simulate("trn2x16").1, &[]);
    let (chip, core) = (&served.found.devices[0], &served.found.on_demand[0]);
    for (device, size) in [(chip, "1"), (chip, "2"), (core, "2")] {
        assert_eq!(
            served.sized(device, size),
            Ok(pairs(&format!("NEURON_LOGICAL_NC_CONFIG={size}")))
        );
    }
    assert!(served.sized(core, "1").unwrap_err().contains("single cores have size 2"));
    assert_eq!(served.settings_env(chip, &Labels::new()), Ok(Labels::new()));

    let served = on_demand(&simulate("inf2x12").1, &[]);
    for device in served.set(&[0], &[5]) {
        assert_eq!(served.sized(device, "1"), Ok(Labels::new()));
        assert!(served.sized(device, "2").unwrap_err().contains("only 1 is valid"));
    }
}

#[test]
fn cores_keep_their_size_while_one_is_held() {
    let (_dir, tree) = simulate("trn2x16");
    let before = on_demand(&tree, &[]).found;
    tree.write(PAIRING, "1\n").unwrap();
    assert_eq!(on_demand(&tree, &[&before.on_demand[9].name]).found, before);
    let after = on_demand(&tree, &[&before.devices[9].name]).found;
    assert_eq!((after.on_demand.len(), after.devices[0].slots.len()), (128, 8));
}

#[test]
fn a_config_that_cannot_be_met_names_the_choice_and_changes_nothing() {
    let (_dir, tree) = simulate("trn2x16");
    let (rule, cores) =
        ("partitions: [{onDemand: true}]", "settings: {neuron: {resource: neuroncore}}");
    let found = Found::configured(&tree, "partitions: [{layout: [core, core]}]");
    found.assert_problem("it takes no layout; the valid choice is onDemand: true");
    assert_eq!(found.names(), Found::on(&tree).names());

    let found = Found::configured(&tree, &format!("{rule}\n{cores}"));
    found.assert_problem("for whole chips beside them, remove settings.neuron.resource");
    assert_eq!(found.devices(), Found::configured(&tree, cores).devices());

    tree.write(PAIRING, "3").unwrap();
    let found = Found::configured(&tree, rule);
    found.assert_problem(
        "its cores are not offered: /opt/aws/neuron/logical_nc_config must hold 1 or 2",
    );
    assert_eq!(found.devices().len(), 16);
}
