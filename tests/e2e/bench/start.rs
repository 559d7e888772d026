//! From the start of the process on a node that it has never served, until pods can use the node.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, WatchEvent, WatchParams};
use polydra_e2e::NVIDIA;
use tokio::time::{sleep, timeout};

use crate::claims::Claims;
use crate::plugin::{Process, socket};
use crate::report::{Report, Samples};

pub async fn measure(claims: &Claims, report: &mut Report) -> Result<()> {
    let on_node = format!("spec.nodeName={}", NVIDIA.name);
    let [mut offered, mut registered, mut published, mut both] = <[Samples; 4]>::default();
    for _ in 0..9 {
        std::fs::remove_dir_all(NVIDIA.plugin_path(""))?;
        let listed = ListParams::default().fields(&on_node);
        claims.slices.delete_collection(&Default::default(), &listed).await?;
        sleep(Duration::from_secs(2)).await;
        let version = claims.slices.list(&listed).await?.metadata.resource_version;
        let (watched, version) =
            (WatchParams::default().fields(&on_node), version.unwrap_or_default());
        let mut events = pin!(claims.slices.watch(&watched, &version).await?);

        let agent = Process::agent("")?;
        let all_eight = async {
            loop {
                if let WatchEvent::Added(slice) | WatchEvent::Modified(slice) =
                    events.try_next().await?.context("the watch ended")?
                    && slice.spec.devices.is_some_and(|devices| devices.len() == 8)
                {
                    return anyhow::Ok(Timestamp::now());
                }
            }
        };
        let seen = timeout(Duration::from_secs(30), all_eight).await??;
        let (began, accepted) = agent.await_registration()?;
        let since = |time: Timestamp| time.duration_since(began).as_secs_f64() * 1e3;
        offered.push(since(socket("@reg")?.metadata()?.modified()?.try_into()?));
        registered.push(since(accepted));
        published.push(since(seen));
        both.push(since(accepted.max(seen)));
    }
    let detail = format!("published {published}, socket offered {offered}, accepted {registered}");
    report.add("Start to registered and published", (both.median(), 300.0), "ms", &detail);
    Ok(())
}
