//! Neuron chips offered as their cores.

use polydra_model::Labels;
use polydra_sim::neuron;
use serde_json::json;

use crate::served::{Served, pairs};
use crate::*;

const CORES: &str = "settings: {neuron: {resource: neuroncore}}";
const PAIRING: &str = "opt/aws/neuron/logical_nc_config";

fn cores(tree: &Tree) -> Served {
    Served::with(tree, "neuron", json!({"neuron": {"resource": "neuroncore"}}), Labels::new())
}

fn env(served: &Served, places: impl IntoIterator<Item = usize>) -> Labels {
    served.family.shared_edits(&served.host, &served.devices(places)).unwrap().env
}

#[test]
fn cores_take_their_chips_place_in_the_runtimes_order() {
    for (profile, count) in [("inf2x12", 24), ("trn2x16", 64)] {
        let expected = (0..count).map(|core| format!("aws.amazon.com/neuroncore={core}"));
        assert_eq!(cores(&simulate(profile).1).listings(), Vec::from_iter(expected));
    }
    let (_dir, tree) = simulate("trn2x16");
    let found = Found::configured(&tree, CORES);
    found.assert_no_problems();
    found.devices().iter().for_each(all::schema::assert_schema);
    assert_eq!(found.names()[6], format!("neuron-{}--core-2of4", neuron::serial(1)));
    found.assert_attributes(
        6,
        json!({
            "partition": "core", "parent": neuron::serial(1), "memoryGiB": 24,
            "resourceName": "aws.amazon.com/neuroncore", "group2": "neuron-6-7",
            "group4": "neuron-4-7", "group8": null,
        }),
    );
}

#[test]
fn a_container_gets_its_cores_chips_and_their_numbers() {
    let (_dir, tree) = simulate("inf2x12");
    let served = cores(&tree);
    let edits = served.family.device_edits(&served.host, &served.found.devices[5]).unwrap();
    assert_eq!(
        Vec::from_iter(edits.nodes.iter().map(|node| &node.container_path)),
        [Path::new("/dev/neuron2")]
    );
    assert_eq!(env(&served, [5]), pairs("NEURON_RT_VISIBLE_CORES=5"));
    assert_eq!(env(&served, [7, 4, 5, 6]), pairs("NEURON_RT_VISIBLE_CORES=4-7"));
    assert_eq!(env(&served, [1, 3]), pairs("NEURON_RT_VISIBLE_CORES=1,3"));
    assert_eq!(env(&Served::on(&tree, "neuron"), [5]), Labels::new());
}

#[test]
fn the_host_says_whether_cores_work_in_pairs() {
    let (_dir, tree) = simulate("trn2x16");
    assert_eq!(
        env(&cores(&tree), 4..8),
        pairs("NEURON_RT_VISIBLE_CORES=4-7 NEURON_LOGICAL_NC_CONFIG=2")
    );
    tree.write(PAIRING, "NEURON_LOGICAL_NC_CONFIG=1").unwrap();
    let single = cores(&tree);
    assert_eq!((single.found.devices.len(), single.found.devices[0].memory.sold_gib), (128, 12));
    assert_eq!(env(&single, [9]), pairs("NEURON_RT_VISIBLE_CORES=9 NEURON_LOGICAL_NC_CONFIG=1"));
    tree.write(PAIRING, "0").unwrap();
    Found::configured(&tree, CORES).assert_problem("logical_nc_config must hold 1 or 2");
    Found::on(&tree).assert_problem("a claim for it must set logicalCoreSize");
}

#[test]
fn the_hosts_core_size_is_the_default_for_whole_chips() {
    let (_dir, tree) = simulate("trn2x16");
    let size = |asked: &str| {
        let served = Served::on(&tree, "neuron");
        served.settings_env(&served.found.devices[0], &pairs(asked))
    };
    for text in ["NEURON_LOGICAL_NC_CONFIG=1", "\u{feff}NEURON_LOGICAL_NC_CONFIG=1\r\n", "1\n"] {
        tree.write(PAIRING, text).unwrap();
        assert_eq!(size(""), Ok(pairs("NEURON_LOGICAL_NC_CONFIG=1")), "{text:?}");
    }
    tree.write(PAIRING, "NEURON_LOGICAL_NC_CONFIG=3").unwrap();
    assert!(size("").unwrap_err().contains("must hold 1 or 2"));
    assert_eq!(size("logicalCoreSize=2"), Ok(pairs("NEURON_LOGICAL_NC_CONFIG=2")));
}

#[test]
fn only_all_cores_of_a_host_join_its_ultraserver() {
    let (_dir, tree) = simulate("trn2x16");
    neuron::join_ultraserver(&tree, 0xab00, 3).unwrap();
    let settings = json!({"neuron": {"resource": "neuroncore", "ultraServerNodes": 4}});
    let served = Served::with(&tree, "neuron", settings, Labels::new());
    assert_eq!(env(&served, 0..64)["NEURON_RT_ULTRASERVER_NODE_ID"], "3");
    assert!(!env(&served, 0..16).contains_key("NEURON_RT_ULTRASERVER_NODE_ID"));
}

#[test]
fn cores_must_be_consecutive_and_on_a_legal_set_of_chips() {
    let (_dir, tree) = simulate("trn2x16");
    let served = cores(&tree);
    let refusal = |places: Vec<usize>| served.refuse_set(&served.devices(places));
    for legal in [5..6, 5..8, 16..32, 0..64] {
        assert_eq!(refusal(legal.collect()), None);
    }
    assert!(refusal(vec![6, 4]).unwrap().contains("consecutive cores, and 4,6 are not"));
    assert!(refusal(vec![3, 4]).unwrap().contains("connected chips, and 0,1 are not"));
}
