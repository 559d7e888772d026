//! Whether the kubelet prepares the claims that the scheduler makes for extended resources.
//!
//! A kubelet without the DRAExtendedResource gate starts such a pod with no device, and the
//! scheduler does not check. No API object has a kubelet's gates, so each new kubelet is asked for
//! its metrics.

mod local;

use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures::{AsyncBufRead, AsyncBufReadExt, TryFutureExt, TryStreamExt};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use polydra_kubernetes::Release;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::args::Args;
use crate::state::kubelet_gate::KubeletGate;
use crate::state::node::NodeFacts;
use crate::state::sockets::is_listening;
use crate::state::tasks::blocking;

const METRIC: &str = r#"kubernetes_feature_enabled{name="DRAExtendedResource","#;
const FIRST_WITH_GATE: Release = Release::new(34, 0);
/// A stable gate is removed some releases later, and its metric with it.
const FIRST_STABLE: Release = Release::new(37, 0);
const TICK: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(10);

/// One run of a kubelet. Its gates cannot change while this stays the same.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Instance {
    /// The inode of its socket, which each start makes anew.
    socket_inode: u64,
    /// The time of its socket, since an inode's number can be used again.
    socket_time: SystemTime,
    release: Option<Release>,
    address: SocketAddr,
}

/// Why there is no kubelet to ask.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum NoKubelet {
    #[error("no kubelet listens on {}", .0.display())]
    NotListening(PathBuf),
    #[error("the Node's status has no internal address and port for its kubelet")]
    NoAddress,
}

/// The task that keeps [`NodeFacts::extended_resource_gate`] current.
pub fn follow(
    args: &Args,
    node: watch::Sender<NodeFacts>,
) -> impl Future<Output = Result<()>> + use<> {
    let network = args.node_root().path("/proc/1/ns/net");
    let socket = args.device_plugin_dir.join("kubelet.sock");
    keep_current(socket, node, move |address| ask_from(network.clone(), address))
}

/// `ask` gives the value of the gate's metric, or `None` if the kubelet has no such metric.
async fn keep_current<Metric: Future<Output = Result<Option<bool>>>>(
    socket: PathBuf,
    node: watch::Sender<NodeFacts>,
    ask: impl Fn(SocketAddr) -> Metric,
) -> Result<()> {
    let look = || running_instance(socket.clone(), node.subscribe());
    let set = |gate: KubeletGate| {
        node.send_if_modified(|facts| {
            std::mem::replace(&mut facts.extended_resource_gate, gate)
                != facts.extended_resource_gate
        })
    };
    let mut retry = TICK;
    loop {
        let instance = look().await;
        let gate = match &instance {
            Err(cause) => KubeletGate::Unknown(cause.to_string()),
            Ok(Instance { release: Some(release), .. }) if *release < FIRST_WITH_GATE => {
                KubeletGate::Off
            }
            Ok(instance) => interpret(ask(instance.address).await, instance.release),
        };
        let ask_again = matches!(gate, KubeletGate::Unknown(_)).then(|| Instant::now() + retry);
        if look().await == instance && set(gate.clone()) {
            tracing::info!(?gate, "the kubelet's DRAExtendedResource gate");
        }
        while look().await == instance && ask_again.is_none_or(|due| Instant::now() < due) {
            sleep(TICK).await;
        }
        if look().await == instance {
            retry = (retry * 2).min(LONGEST_RETRY);
        } else {
            retry = TICK;
            set(KubeletGate::Unknown("the kubelet has changed, and is being asked again".into()));
        }
    }
}

/// A stopped kubelet counts as none. It may come back with other gates, and would then start the
/// pods that were bound to the node meanwhile.
async fn running_instance(
    socket: PathBuf,
    node: watch::Receiver<NodeFacts>,
) -> Result<Instance, NoKubelet> {
    let (socket_inode, socket_time) = blocking(move || {
        let file = socket.metadata().ok().filter(|_| is_listening(&socket) == Some(true));
        let identity = file.and_then(|file| Some((file.ino(), file.modified().ok()?)));
        identity.ok_or(NoKubelet::NotListening(socket))
    })
    .await?;
    let node = node.borrow();
    let ip = node.ip.as_ref().and_then(|ip| ip.parse().ok());
    let (ip, port) = ip.zip(node.kubelet_port).ok_or(NoKubelet::NoAddress)?;
    let release = Release::parse(&node.kubelet_version);
    Ok(Instance { socket_inode, socket_time, release, address: SocketAddr::new(ip, port) })
}

fn interpret(metric: Result<Option<bool>>, release: Option<Release>) -> KubeletGate {
    match metric {
        Ok(Some(true)) => KubeletGate::On,
        Ok(Some(false)) => KubeletGate::Off,
        Ok(None) if release >= Some(FIRST_STABLE) => KubeletGate::On,
        Ok(None) => KubeletGate::Unknown("its metrics do not list the gate".into()),
        Err(error) => KubeletGate::Unknown(format!("cannot read its metrics: {error:#}")),
    }
}

/// Reads the gate's metric from inside the network namespace at the path `network`.
///
/// Most kubelets sign their own certificate, so it cannot be verified. The request is therefore
/// made inside the node's own network, on a connection that is known to end there.
async fn ask_from(network: PathBuf, address: SocketAddr) -> Result<Option<bool>> {
    let ask = move || {
        let failed = || format!("cannot enter {}", network.display());
        let namespace = File::open(&network).with_context(failed)?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .with_context(failed)?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut config = kube::Config::infer().await?;
            config.cluster_url = format!("https://{address}").parse()?;
            config.accept_invalid_certs = true;
            let read = async {
                let client = local_client(&config, address)?;
                let request = http::Request::get("/metrics").body(Vec::new())?;
                find_gate(client.request_stream(request).await?).await
            };
            timeout(DEADLINE, read).await.with_context(|| format!("{address} does not answer"))?
        })
    };
    // The request gets a thread of its own, since one of the runtime's pool would stay in that
    // network for its later work.
    let (sender, answer) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(ask())))?;
    answer.await?
}

fn local_client(config: &kube::Config, address: SocketAddr) -> Result<kube::Client> {
    let connect = move |_: http::Uri| Box::pin(local::connect(address).map_ok(TokioIo::new));
    let https = config.rustls_https_connector_with_connector(tower::service_fn(connect))?;
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(tower::BoxError::from)
        .service(Client::builder(TokioExecutor::new()).build(https));
    Ok(kube::Client::new(service, ""))
}

async fn find_gate(metrics: impl AsyncBufRead) -> Result<Option<bool>> {
    let mut lines = pin!(metrics.lines());
    while let Some(line) = lines.try_next().await? {
        if line.starts_with(METRIC) {
            return Ok(Some(line.ends_with("} 1")));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests;
