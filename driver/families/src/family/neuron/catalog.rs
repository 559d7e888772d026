//! Neuron's names and rules, for the chart and the commands.

use super::chip::NAME;
use super::vendor::{CHIPS, CORES};
use crate::catalog::{AnySetRule, Catalog, Conversion, ResourceRule, Selector, Set, SetRule};

pub const NEURON_LINK: &str = "neuronlink";
const RETIRED: &str = "aws.amazon.com/neurondevice";

pub const CATALOG: Catalog = Catalog {
    vendors: &["aws"],
    runtimes: &[NAME],
    links: &[NEURON_LINK],
    class_resources: &[CHIPS, CORES],
    other_resources: &["aws[.]amazon[.]com/neurondevice"],
    resource_pattern: Some("aws[.]amazon[.]com/neuron"),
    label_pattern: Some("neuron[.]amazonaws[.]com/ultraserver-"),
    conversion: Conversion {
        resource,
        label_prefixes: &["neuron.amazonaws.com/"],
        any_set: Some(AnySetRule { runtime: NAME, devices: any_set, needs_group }),
        same_hardware: &[(CORES, CHIPS), (RETIRED, CHIPS)],
        ray_resource: |name| (name == CORES).then_some("neuron_cores"),
        ..Conversion::NONE
    },
    ..Catalog::new(NAME)
};

fn resource(name: &str) -> Option<Result<ResourceRule, &'static str>> {
    let rule = |set: SetRule| ResourceRule { needs_whole_claim: true, set };
    match name {
        CHIPS => Some(Ok(rule(chips))),
        CORES => Some(Ok(rule(cores))),
        RETIRED => Some(Err("that name is retired; write aws.amazon.com/neuron")),
        _ => None,
    }
}

fn chips(count: u32) -> Result<Set, &'static str> {
    match count {
        1 | 16 => Ok(Set::default()),
        2 => Ok(Set::group(count).with_caveat("only Inferentia hosts have pairs of chips")),
        4 | 8 => Ok(Set::group(count)),
        // A host of twelve has only four chips outside its group of eight.
        6 => Ok(Set::on_hosts(Selector::lacks("group8"))
            .with_caveat("six chips come only as the whole of a host")),
        12 => Ok(Set::on_hosts(Selector::equals("architecture", "inf2"))
            .with_caveat("twelve chips come only as the whole of an Inferentia 2 host")),
        _ => Err("the Neuron runtime needs connected chips, which a claim can ask for only as 1, \
                  2, 4, 6, 8, 12 or 16"),
    }
}

fn cores(count: u32) -> Result<Set, &'static str> {
    let set = match count {
        1 => Set::default(),
        2 | 4 | 8 => Set::group(count),
        // These counts are all the cores of the largest host with that chip.
        24 => Set::on_hosts(Selector::equals("architecture", "inf2")),
        32 => Set::on_hosts(Selector::equals("architecture", "trn1")),
        _ => {
            return Err("the Neuron runtime needs consecutive cores, which a claim can ask for \
                        only as 1, 2, 4, 8, 24 or 32");
        }
    };
    Ok(set.with_caveat(
        "only nodes with settings.neuron.resource: neuroncore, or a partitions rule with \
         onDemand: true, offer cores",
    ))
}

fn any_set(count: u32) -> Selector {
    let [of_chips, of_cores] = [chips(count), cores(count)].map(Set::hosts_without_matching);
    if of_chips == of_cores {
        return of_chips;
    }
    Selector::Choice {
        condition: Box::new(Selector::lacks("partition")),
        then: Box::new(of_chips),
        otherwise: Box::new(of_cores),
    }
}

fn needs_group(name: &str, count: u32) -> bool {
    let starts = ["aws", "neuron", "trainium", "inferentia", "trn", "inf"];
    matches!(count, 2 | 4 | 8) && starts.iter().any(|start| name.starts_with(start))
}
