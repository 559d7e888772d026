//! The paths of the plugin's two Unix sockets.
//!
//! Both have `@` in their names. The kubelet sends a socket's percent-encoded path as the HTTP/2
//! authority, which Rust's `http` accepts only as the user part, before an `@`.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use polydra_model::{DRIVER, lenient_version};
use polydra_proto::dra::v1::NodePrepareResourcesRequest;
use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::registration::InfoRequest;
use polydra_proto::registration::registration_client::RegistrationClient;

use crate::args::Args;
use crate::state::leader::Leader;
use crate::state::sockets::remove_dead_sockets;
use crate::state::tasks::blocking;

const REGISTRY: &str = "plugins_registry";
const MAX_PATH_BYTES: usize = 107;
const PROBE_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub struct Sockets {
    pub registration: PathBuf,
    pub dra: PathBuf,
}

impl Sockets {
    /// Fails unless `--kubelet-dir` has the directory in which a kubelet looks for plugins.
    pub fn check_kubelet_dir(args: &Args) -> Result<()> {
        let dir = &args.kubelet_dir;
        ensure!(
            dir.join(REGISTRY).is_dir(),
            "--kubelet-dir {}: expected the kubelet's --root-dir, but it has no {REGISTRY}",
            dir.display()
        );
        Ok(())
    }

    /// From 1.33, a kubelet tells instances of a plugin apart by their sockets, so each gets a
    /// random name. An older kubelet would drop both instances when either left. There, a new
    /// instance takes over the old one's names.
    pub fn choose(args: &Args, kubelet_version: &str) -> Result<Self> {
        let has_own_names = lenient_version(kubelet_version) >= lenient_version("1.33");
        let instance = if has_own_names {
            format!("-{:08x}", RandomState::new().hash_one(()) >> 32)
        } else {
            String::new()
        };
        let registration =
            args.kubelet_dir.join(REGISTRY).join(format!("{DRIVER}@reg{instance}.sock"));
        let dra = args.plugin_dir().join(format!("{DRIVER}@dra{instance}.sock"));
        let excess = dra.as_os_str().len().saturating_sub(MAX_PATH_BYTES);
        ensure!(
            excess == 0,
            "--kubelet-dir {}: it is {excess} bytes too long for the path of a socket",
            args.kubelet_dir.display()
        );
        Ok(Self { registration, dra })
    }

    /// Unlinks the sockets of instances that were killed, which nobody else would do.
    pub async fn remove_abandoned(&self) {
        let paths = [self.registration.clone(), self.dra.clone()];
        let remove = move || {
            for dir in paths.iter().filter_map(|path| path.parent()) {
                remove_dead_sockets(dir, &format!("{DRIVER}@"));
            }
        };
        blocking(remove).await;
    }

    /// The last leader may have been killed with its sockets bound. They must go even on a node
    /// that no longer serves DRA, or the kubelet dials them for ever.
    pub async fn remove_abandoned_when_elected(self, leader: Leader) -> Result<()> {
        leader.elected().await;
        self.remove_abandoned().await;
        std::future::pending().await
    }

    /// Calls both services through the file system, as the kubelet would.
    pub async fn probe(&self) -> Result<()> {
        let connect = async |path: &Path| {
            polydra_proto::connect(path)
                .await
                .with_context(|| format!("cannot connect to {}", path.display()))
        };
        let calls = async {
            RegistrationClient::new(connect(&self.registration).await?)
                .get_info(InfoRequest {})
                .await?;
            DraPluginClient::new(connect(&self.dra).await?)
                .node_prepare_resources(NodePrepareResourcesRequest::default())
                .await?;
            Ok(())
        };
        tokio::time::timeout(PROBE_DEADLINE, calls)
            .await
            .context("the gRPC services do not answer")?
    }
}
