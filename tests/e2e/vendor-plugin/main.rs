//! A stand-in for NVIDIA's device plugin, which the migration tests take a node over from. It
//! shares only the kubelet's contract with the agent.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `DRIVER_ROOT` | The simulated host, at the same path in this container and on the node |
//! | `PASS_DEVICE_SPECS` | If set, it answers with device nodes, and writes no CDI spec |
//! | `REPLICAS` | If set, it lists each GPU so many times, as `UUID::N` |

mod gpus;
mod service;

use std::error::Error;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use polydra_proto::device_plugin::RegisterRequest;
use polydra_proto::device_plugin::device_plugin_server::DevicePluginServer;
use polydra_proto::device_plugin::registration_client::RegistrationClient;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;

use gpus::Gpus;
use service::Plugin;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DIR: &str = "/var/lib/kubelet/device-plugins";
const SOCKET: &str = "nvidia-gpu.sock";
const SPEC: &str = "/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json";
const POLL: Duration = Duration::from_millis(200);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let plugin = Arc::new(Plugin {
        gpus: Gpus::read(std::env::var("DRIVER_ROOT")?.into())?,
        passes_nodes: std::env::var_os("PASS_DEVICE_SPECS").is_some(),
        replicas: std::env::var("REPLICAS").ok().map(|count| count.parse()).transpose()?,
    });
    if plugin.gpus.uuids().next().is_none() {
        println!("no devices found; waiting indefinitely");
        terminate.recv().await;
        return Ok(());
    }
    if !plugin.passes_nodes {
        fs::write(SPEC, plugin.gpus.cdi_spec().to_string())?;
    }
    let keep_serving = async {
        loop {
            if let Err(error) = serve_one_kubelet(plugin.clone()).await {
                println!("cannot register: {error}");
            }
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::select! {
        () = keep_serving => {}
        _ = terminate.recv() => {}
    }
    drop(fs::remove_file(Path::new(DIR).join(SOCKET)));
    drop(fs::remove_file(SPEC));
    Ok(())
}

/// Returns once the kubelet has made its socket anew. Like the original, it does not notice that
/// another plugin has taken its resource.
async fn serve_one_kubelet(plugin: Arc<Plugin>) -> Result<()> {
    let (socket, kubelet) = (Path::new(DIR).join(SOCKET), Path::new(DIR).join("kubelet.sock"));
    // An inode's number alone may be used again at once.
    let identity = || fs::metadata(&kubelet).ok().map(|file| (file.ino(), file.ctime_nsec()));
    let registered_with = identity();
    let channel = polydra_proto::connect(&kubelet).await?;

    drop(fs::remove_file(&socket));
    let incoming = UnixListenerStream::new(tokio::net::UnixListener::bind(&socket)?);
    let server = tonic::transport::Server::builder()
        .serve_with_incoming(DevicePluginServer::from_arc(plugin), incoming);
    let register = async {
        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: SOCKET.into(),
            resource_name: "nvidia.com/gpu".into(),
            options: None,
        };
        RegistrationClient::new(channel).register(request).await?;
        println!("registered");
        while identity() == registered_with {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    };
    tokio::select! {
        served = server => Ok(served?),
        registered = register => registered,
    }
}
