//! From a pod's creation to its first instruction, through the scheduler, kubelet and runtime.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use polydra_e2e::*;

use crate::plugin::{self, Process};
use crate::report::{Report, Samples};

const SCRIPT: &str = "echo $EPOCHREALTIME; ldconfig -p | grep -c libcuda.so.1 || true";

pub async fn measure(report: &mut Report) -> Result<()> {
    let agent = Process::agent("")?;
    agent.await_registration()?;
    NVIDIA.await_published(8);
    let api = Api::default_namespaced(Client::try_default().await?);
    let [mut without, mut with, mut placed] = <[Samples; 3]>::default();
    for round in 0..21 {
        without.push(start(&api, &format!("without-{round}"), Asks::Nothing).await?);
        with.push(start(&api, &format!("with-{round}"), Asks::ByClaim).await?);
        placed.push(start(&api, &format!("placed-{round}"), Asks::ByClass).await?);
    }
    let (more, detail) = (with.median() - without.median(), format!("{with} against {without}"));
    report.add("Pod start, more with a claim", (more, 25.0), "ms", &detail);
    let (more, detail) = (placed.median() - with.median(), format!("{placed} against {with}"));
    report.add("Pod start, more with placement", (more, 200.0), "ms", &detail);
    Ok(())
}

/// Starts pods in turn with a share that is limited, and with one of a GPU that has no limits.
pub async fn measure_limits(report: &mut Report) -> Result<()> {
    let tree = polydra_sim::Tree::create(NVIDIA.tree().root())?;
    install_limiting_driver(&tree);
    NVIDIA.mount_cgroups();
    let unlimited = format!("devices: {{name: {}}}, limitMemory: false", NVIDIA.second);
    let rules = format!("[{{by: shares, shares: 4, {unlimited}}}, {{by: shares, shares: 4}}]");
    let agent = Process::agent(&format!("sharing: {rules}"))?;
    agent.await_registration()?;
    let has_limits = || json!(NVIDIA.slices()).to_string().matches("\"enforced\"").count() == 4;
    wait_until("four shares with limits", has_limits);
    let api = Api::default_namespaced(Client::try_default().await?);
    let [mut accounted, mut enforced] = <[Samples; 2]>::default();
    for round in 0..41 {
        let [first, second] = [NVIDIA.first, NVIDIA.second].map(Asks::ForShareOf);
        accounted.push(start(&api, &format!("accounted-{round}"), second).await?);
        enforced.push(start(&api, &format!("enforced-{round}"), first).await?);
    }
    let limits = polydra_sim::nvidia::journal(&tree);
    let limits = limits.iter().filter(|change| change.ends_with("memory-limit 20389")).count();
    ensure!(limits == 41, "the driver was given {limits} limits for 41 pods");
    let more = enforced.median() - accounted.median();
    let detail = format!("{enforced} against {accounted}");
    report.add("Pod start, more with an enforced share", (more, 20.0), "ms", &detail);
    drop(agent);
    NVIDIA.unmount_cgroups();
    plugin::install_hardware()
}

#[derive(Clone, Copy, PartialEq)]
enum Asks {
    Nothing,
    ByClaim,
    ByClass,
    ForShareOf(&'static str),
}

async fn start(api: &Api<Pod>, name: &str, asks: Asks) -> Result<f64> {
    let devices = match asks {
        Asks::ByClaim => Some(only(NVIDIA.first)),
        Asks::ForShareOf(device) => Some(any_form_of(device)),
        Asks::Nothing | Asks::ByClass => None,
    };
    let claims = Vec::from_iter(devices.is_some().then_some(name));
    if let Some(devices) = devices {
        let claim = resource("ResourceClaim", name, json!({"devices": devices}));
        try_kubectl(&["create", "-f-"], &claim.to_string()).map_err(anyhow::Error::msg)?;
    }
    let mut pod = pod(name, &claims);
    if asks == Asks::ByClass {
        let resources = pod.pointer_mut("/spec/containers/0/resources").context("no container")?;
        *resources = json!({"limits": {"class.polydra.dev/high-memory-training": "1"}});
    }
    let mut pod: Pod = serde_json::from_value(pod)?;
    let spec = pod.spec.as_mut().context("no spec")?;
    spec.node_selector = Some([("kubernetes.io/hostname".into(), NVIDIA.name.into())].into());
    spec.restart_policy = Some("Never".into());
    // The kubelet polls for volumes every 300 ms, which would hide anything shorter.
    spec.automount_service_account_token = Some(false);
    for container in &mut spec.containers {
        container.command = Some(["bash", "-c", SCRIPT].map(String::from).into());
    }

    let created = Timestamp::now();
    api.create(&Default::default(), &pod).await?;
    // Asking for the log sooner would slow the pod's start.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let read = || try_kubectl(&["logs", name], "").unwrap_or_default();
    let log = wait_for("the pod's output", read, |log| log.lines().count() == 2);
    kubectl(&["delete", "--ignore-not-found", "pod,resourceclaim", name]);
    let (time, libraries) = log.split_once('\n').context("no output")?;
    ensure!(
        (libraries == "0") == (asks == Asks::Nothing),
        "the hook's linker cache is wrong in {name}"
    );
    Ok(time.parse::<f64>()? * 1e3 - created.as_microsecond() as f64 / 1e3)
}
