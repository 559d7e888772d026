//! How many chips a host should have, which the bus cannot say once one has left it.

use polydra_model::Host;
use polydra_model::host::fact;

/// More chips than any host has.
const MOST_CHIPS: usize = 64;

pub fn stated(host: &Host, instance_type: &str) -> Option<usize> {
    let of_driver =
        || fact(&host.path("/sys/class/neuron_device/platform/num_chips"))?.parse().ok();
    of_type(instance_type).or_else(of_driver).filter(|chips| *chips <= MOST_CHIPS)
}

fn of_type(instance_type: &str) -> Option<usize> {
    match instance_type.trim_start_matches("ml.").split_once('.')? {
        ("inf1", "xlarge" | "2xlarge")
        | ("inf2", "xlarge" | "8xlarge")
        | ("trn1", "2xlarge")
        | ("trn2" | "trn3", "3xlarge") => Some(1),
        ("inf1", "6xlarge") | ("trn3e" | "trn3en", "24xlarge") => Some(4),
        ("inf2", "24xlarge") => Some(6),
        ("inf2", "48xlarge") => Some(12),
        ("inf1", "24xlarge")
        | ("trn1" | "trn1n", "32xlarge")
        | ("trn2" | "trn2e" | "trn2u", "48xlarge")
        | ("trn3" | "trn3n" | "trn3p" | "trn3pd98" | "trn3s", "48xlarge") => Some(16),
        _ => None,
    }
}
