//! The order of events in which only the agent's ledger keeps a device from a second pod.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Ask, manifests};
use crate::api::{PODS, RESOURCES};
use crate::hosts::{HOSTS, Host, SHARES, Use};
use crate::{Run, within};

/// For each kind of device in turn: a pod that has all there is gets deleted by force, and the
/// scheduler gives the same to another while the first one's container is still stopping.
pub fn provoke(run: &Run) -> Result<&'static Host> {
    let host = HOSTS.iter().find(|host| host.count(Use::Split) > 0).context("no node has parts")?;
    let (part, of_amd) = (Ask::Part("7g.80gb".into()), Ask::Class(host.amd_buses.len()));
    for ask in [Ask::Whole, Ask::Shares(SHARES), part, of_amd, Ask::Chip] {
        let template = manifests::template(host, &ask).context("it is not a claim")?;
        run.api
            .create(&format!("{RESOURCES}/namespaces/default/resourceclaimtemplates"), &template)?;
        let [first, second] = ["first", "second"].map(|order| format!("{order}-{}", ask.name()));
        let start = |name: &str| {
            let created = Instant::now();
            run.api.create(PODS, &manifests::pod(host, name, &ask))?;
            within(run.patience, || {
                ensure!(run.observer.has_seen(name, created), "{name} does not run");
                Ok(())
            })
        };
        start(&first)?;
        run.api.delete(&format!("{PODS}/{first}?gracePeriodSeconds=0"))?;
        start(&second)?;
        run.api.delete(&format!("{PODS}/{second}?gracePeriodSeconds=1"))?;
    }
    Ok(host)
}
