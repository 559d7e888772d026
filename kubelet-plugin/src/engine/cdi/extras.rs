//! The device nodes that come with a device, and are not its own.

use polydra_ledger::Grant;
use polydra_model::channels::{Daemon, SERVICE};
use polydra_model::rdma::Nics;
use polydra_model::{Edits, Family, Host, HostError};

/// Adds the nodes of the grant's channel and NICs, and whatever its settings bring.
pub fn add(
    edits: &mut Edits,
    host: &Host,
    family: &dyn Family,
    grant: &Grant,
) -> Result<(), HostError> {
    if let Some(tuning) = family.tuning().filter(|_| !grant.admin_access) {
        let settings = grant.config.settings.get(family.name()).cloned().unwrap_or_default();
        let Edits { nodes, files, .. } = tuning.settings_edits(host, &settings)?;
        edits.nodes.extend(nodes);
        edits.files.mounts.extend(files.mounts);
    }
    if let Some((granted, channels)) = grant.channel.as_ref().zip(family.channels()) {
        edits.nodes.push(channels.node(host, granted.channel.number)?);
        edits.services.extend((granted.daemon == Daemon::Supervisor).then(|| SERVICE.into()));
    }
    if grant.nics.is_empty() {
        return Ok(());
    }
    let nics = Nics::read(host);
    for address in &grant.nics {
        for node in nics.nodes(address.parse()?)? {
            if !edits.nodes.contains(&node) {
                edits.nodes.push(node);
            }
        }
    }
    Ok(())
}
