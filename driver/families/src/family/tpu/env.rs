//! The variables that libtpu reads in place of the metadata server.

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::Device;

use super::shape::Shape;
use super::slice::Slice;
use crate::common::comma_list;

const FIRST_METRICS_PORT: usize = 8431;
const PROCESS_PORT: u16 = 8471;
const VBAR_PORT: u16 = 8353;

/// The variables for a claim's chips. A multi-host job's rank and peers are left to its pod, whose
/// values ours would overwrite.
pub fn for_claim(slice: &Slice, devices: &[&Device]) -> BTreeMap<String, String> {
    let Slice { generation, facts, shape, host_chips, node_ip } = slice;
    let in_slice = facts.lone_device != Some(true);
    let mut env = BTreeMap::new();
    let mut set = |name: &str, value: String| env.insert(name.to_owned(), value);

    let prefix = if in_slice { generation.type_prefix } else { "v5lite" };
    set("TPU_SKIP_MDS_QUERY", "true".into());
    set("TPU_TOPOLOGY", shape.to_string());
    set("TPU_ACCELERATOR_TYPE", format!("{prefix}-{}", shape.chips() * generation.tensor_cores));
    let ports = (FIRST_METRICS_PORT..).take(host_chips * generation.functions);
    set("TPU_RUNTIME_METRICS_PORTS", comma_list(ports));

    let is_cube = generation.dimensions == 3 && shape.sides().iter().all(|side| *side >= 4);
    let wraps =
        shape.sides().map(|side| if generation.dimensions == 2 { side == 16 } else { is_cube });
    // Only admin access can have a count with no shape.
    let chips = Shape::of_chips(devices.len(), 3);
    let hosts = chips.as_ref().and_then(|chips| shape.divided_by(chips));
    for (name, old_name, value) in [
        (
            "TPU_CHIPS_PER_HOST_BOUNDS",
            "CHIPS_PER_HOST_BOUNDS",
            chips.map(|chips| comma_list(chips.sides())),
        ),
        ("TPU_HOST_BOUNDS", "HOST_BOUNDS", hosts.map(comma_list)),
        ("TPU_TOPOLOGY_WRAP", "WRAP", Some(comma_list(wraps))),
        ("TPU_TOPOLOGY_ALT", "ALT", Some("false".into())),
    ] {
        let Some(value) = value else { continue };
        if in_slice {
            set(old_name, value.clone());
        }
        set(name, value);
    }
    if is_cube {
        set("ENABLE_ICI_RESILIENCY", facts.ici_resiliency.unwrap_or(true).to_string());
    }
    if let Some(ip) = node_ip {
        let host = if ip.contains(':') { format!("[{ip}]") } else { ip.clone() };
        set("VBAR_CONTROL_SERVICE_URL", format!("{host}:{VBAR_PORT}"));
    }
    if shape.chips() == *host_chips && !generation.splits {
        set("TPU_WORKER_ID", "0".into());
        set("TPU_WORKER_HOSTNAMES", "localhost".into());
    }
    let sockets: BTreeSet<_> =
        devices.iter().filter_map(|device| device.locality.numa_node).collect();
    if generation.splits && devices.len() > 1 && !sockets.is_empty() {
        set("WORKLOAD_NIC_PREFERRED_NUMA", comma_list(sockets));
    }
    env
}

/// The variables that tell one pod of a job on several hosts its rank and its peers.
pub fn for_worker(model: &str, rank: usize, hosts: &[String]) -> BTreeMap<String, String> {
    let mut env =
        vec![("TPU_WORKER_ID", rank.to_string()), ("TPU_WORKER_HOSTNAMES", hosts.join(","))];
    if model == "7x" {
        let addresses = hosts.iter().map(|host| format!("{host}:{PROCESS_PORT}"));
        env.push(("TPU_PROCESS_ADDRESSES", comma_list(addresses)));
        env.push(("TPU_PROCESS_PORT", PROCESS_PORT.to_string()));
    }
    env.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
