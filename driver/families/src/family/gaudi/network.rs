//! The scale-out ports, which collectives use between hosts.

use polydra_model::host::{entry_names, fact};
use polydra_model::pci::{self, Function};
use polydra_model::{Edits, Host};
use serde_json::{Value, json};

use super::models::{DRIVERS, model_of};

const ADDRESSES: &str = "/etc/habanalabs/macAddrInfo.json";
const SUBNETS: &str = "/etc/habanalabs/gaudinet.json";
/// What the collectives library takes for a port that stays inside the host.
const INTERNAL: &str = "ff:ff:ff:ff:ff:ff";

pub fn interfaces(function: &Function) -> Vec<String> {
    entry_names(&function.dir.join("net"))
}

/// The files that tell the collectives library about the ports. They cover every card of the host,
/// so they are right whichever claims a container has. An empty file would stop the library, so it
/// is left out.
pub fn files(host: &Host) -> Edits {
    let mut edits = Edits::default();
    let functions = pci::functions(host);
    let cards: Vec<_> = functions.iter().filter(|function| function.is_bound_to(DRIVERS)).collect();
    if cards.iter().any(|card| !interfaces(card).is_empty()) {
        let entries: Vec<_> = cards.into_iter().map(addresses).collect();
        edits.files.texts.insert(ADDRESSES.into(), json!({"MAC_ADDR_INFO": entries}).to_string());
    }
    let subnets = host.resolve(SUBNETS).ok().filter(|path| fact(&host.path(path)).is_some());
    edits.files.mounts.extend(subnets.map(|file| (SUBNETS.into(), file)));
    edits
}

fn addresses(card: &Function) -> Value {
    let mut by_port = vec![INTERNAL.to_owned(); model_of(card).map_or(24, |model| model.ports)];
    for interface in interfaces(card) {
        let file = |name| fact(&card.dir.join("net").join(&interface).join(name));
        let slot = file("dev_port").and_then(|port| by_port.get_mut(port.parse::<usize>().ok()?));
        if let Some((slot, address)) = slot.zip(file("address")) {
            *slot = address;
        }
    }
    json!({"PCI_ID": card.address.to_string(), "MAC_ADDR_LIST": by_port})
}
