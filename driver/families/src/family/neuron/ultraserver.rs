//! The hosts that NeuronLink joins into one server.

use std::collections::BTreeMap;

use polydra_model::host::fact;
use polydra_model::{Host, HostError, Labels};

use super::settings::{Nodes, Settings};
use crate::common::labels::put;

pub struct UltraServer {
    pub id: String,
    node_id: u32,
    /// The driver's code, which is not the count of nodes.
    mode: &'static str,
}

impl UltraServer {
    /// The server of the configured size, or else the largest. It is `None` until the hosts have
    /// elected one.
    pub fn find(host: &Host, settings: &Settings) -> Option<Self> {
        let file = |name: &str| fact(&host.path(format!("/sys/class/neuron_device/{name}")));
        let modes = file("ultraserver_mode")?;
        let of_size = |nodes: Nodes| {
            let codes: &[_] = if nodes == Nodes::Four { &["1"] } else { &["3", "2"] };
            let either =
                |sized, plain| file(&format!("{sized}_{}", nodes as u8)).or_else(|| file(plain));
            Some(Self {
                mode: codes
                    .iter()
                    .find(|code| modes.split(',').any(|mode| mode.trim() == **code))?,
                id: either("server_id", "reservation_id")
                    .filter(|id| id.chars().any(|digit| digit != '0'))?,
                node_id: either("node_id", "node_id")?.parse().ok()?,
            })
        };
        settings
            .ultra_server_nodes
            .map_or_else(|| of_size(Nodes::Four).or_else(|| of_size(Nodes::Two)), of_size)
    }
}

/// The labels by which jobs keep to one server. There are none until the hosts have elected it.
pub fn labels(host: &Host) -> Labels {
    const PREFIX: &str = "neuron.amazonaws.com/ultraserver";
    let mut labels = Labels::new();
    for nodes in [Nodes::Two, Nodes::Four] {
        let settings = Settings { ultra_server_nodes: Some(nodes), ..Settings::default() };
        if let Some(server) = UltraServer::find(host, &settings) {
            put(&mut labels, format!("{PREFIX}-server-id-{}", nodes as u8), Some(server.id));
            put(&mut labels, format!("{PREFIX}-node-id-{}", nodes as u8), Some(server.node_id));
        }
    }
    let modes = fact(&host.path("/sys/class/neuron_device/ultraserver_mode"));
    let modes =
        modes.filter(|_| !labels.is_empty()).map(|list| list.replace(' ', "").replace(',', "_"));
    put(&mut labels, format!("{PREFIX}-mode"), modes);
    labels
}

/// The variables that join a job to its server. They are set only where the admin says that jobs
/// span hosts, because a job on one host must not have them.
pub fn env(host: &Host, settings: &Settings) -> Result<BTreeMap<String, String>, HostError> {
    let Some(nodes) = settings.ultra_server_nodes else {
        return Ok(BTreeMap::new());
    };
    let server = UltraServer::find(host, settings).ok_or_else(|| {
        HostError::new(format!(
            "the node config asks for an UltraServer of {} nodes, and this host is in none",
            nodes as u8
        ))
    })?;
    let values = [
        ("MODE", server.mode.into()),
        ("SERVER_ID", server.id),
        ("NODE_ID", server.node_id.to_string()),
    ];
    Ok(values.map(|(name, value)| (format!("NEURON_RT_ULTRASERVER_{name}"), value)).into())
}
