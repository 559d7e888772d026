//! What a container requests of its node for its devices.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use polydra_api::classes::Spec;
use polydra_api::placement::Request;
use polydra_model::WrittenQuantity;

/// For each resource, the larger of what the class and the request ask per device, times the number
/// of devices.
pub fn requests(
    request: &Request,
    class: Option<&Spec>,
) -> Result<BTreeMap<&'static str, WrittenQuantity>> {
    let asked = class.map(|class| &class.capabilities).into_iter().chain([&request.capabilities]);
    let mut host = BTreeMap::<_, WrittenQuantity>::new();
    for per_device in asked.filter_map(|capabilities| capabilities.host_per_device.as_ref()) {
        for (field, amount) in [
            ("cpu", &per_device.cpu),
            ("memory", &per_device.memory),
            ("storage", &per_device.storage),
        ] {
            let Some(amount) = amount else { continue };
            let resource = if field == "storage" { "ephemeral-storage" } else { field };
            let total = parse_amount(&amount.0)
                .with_context(|| format!("capabilities.hostPerDevice.{field}"))?
                .times(request.count);
            if host.get(resource).is_none_or(|known| total.value() > known.value()) {
                host.insert(resource, total);
            }
        }
    }
    Ok(host)
}

/// Reads an amount of a node's resource. The result is shown in the unit that the user wrote.
pub fn parse_amount(text: &str) -> Result<WrittenQuantity> {
    text.parse().map_err(|error| anyhow!("{error} such as 8, 500m or 64Gi"))
}
