//! Upgrades of the chart, to an image that works and to one that does not exist.

use std::sync::Mutex;

use anyhow::{Result, ensure};

use super::Hit;
use crate::api::{items, text};
use crate::hosts::HOSTS;
use crate::report::{Broken, lock};
use crate::{Run, setup, within};

const MISSING: &str = "missing";
const AGENTS: &str =
    "/api/v1/namespaces/polydra/pods?labelSelector=app.kubernetes.io/component%3Dnode";

/// The last tag that worked. It is `None` while a failed upgrade is in place.
static TAG: Mutex<Option<&str>> = Mutex::new(Some("even"));

pub fn succeed() -> Result<Hit> {
    let mut tag = lock(&TAG);
    ensure!(tag.is_some(), "a failed upgrade is in place");
    let other = if *tag == Some("even") { "odd" } else { "even" };
    setup::install_chart(other, &[])?;
    *tag = Some(other);
    Ok(Hit::of(format!("of both nodes, to {other}")))
}

/// Upgrades to a missing image. It skips the hook that would refuse that, as does a tool that only
/// applies manifests.
pub fn fail(run: &'static Run) -> Result<Hit> {
    let mut tag = lock(&TAG);
    setup::install_chart(MISSING, &["--no-hooks"])?;
    let good = tag.take().unwrap_or("even");
    Ok(Hit::of("of both nodes").until(move || {
        check_that_agents_stay(run)?;
        within(run.patience, || setup::install_chart(good, &[]))?;
        *lock(&TAG) = Some(good);
        Ok(())
    }))
}

fn check_that_agents_stay(run: &Run) -> Result<()> {
    let agents = within(run.patience, || run.api.get(AGENTS))?;
    for host in &HOSTS {
        let can_serve = |agent: &serde_json::Value| {
            text(agent, "/spec/nodeName") == host.name
                && !text(agent, "/spec/containers/0/image").ends_with(MISSING)
                && text(agent, "/metadata/deletionTimestamp").is_empty()
        };
        if !items(&agents).iter().any(can_serve) {
            let detail = format!("{}: a failed upgrade took its working agent", host.name);
            run.report.find(Broken::Unserved, detail);
        }
    }
    Ok(())
}
