//! IMEX, through which GPUs on different nodes of one NVLink clique map each other's memory.

mod host_daemon;
mod own_daemon;
mod programs;

use polydra_model::channels::{Channels, Daemon, HostProbe, Support};
use polydra_model::host::{fact, field};
use polydra_model::service::{Peers, Service};
use polydra_model::{DeviceNode, Host, HostError, NodeSource};

use super::catalog::COMPUTE_DOMAINS;
use super::{Nvidia, procfs};
use host_daemon::HostDaemon;

/// The name of the channels in `/proc/devices`, and of their directory in `/dev`.
const CHANNELS: &str = "nvidia-caps-imex-channels";
/// A rack of 72 GPUs has this many nodes.
const MOST_PEERS: usize = 18;

impl Channels for Nvidia {
    fn vendor_driver(&self) -> &'static str {
        COMPUTE_DOMAINS
    }

    fn support(&self, host: &Host) -> Result<Support, HostError> {
        if !self.settings.get().gives_channels() {
            return Ok(Support::Absent("settings.nvidia.imex is false".into()));
        }
        let install = self.install(host)?;
        if HostDaemon::find(host, &install).is_some() {
            return Ok(Support::With(Daemon::Host));
        }
        let obstacle = own_daemon::obstacle(host, &install);
        Ok(obstacle.map_or(Support::With(Daemon::Supervisor), Support::Absent))
    }

    fn node(&self, host: &Host, number: u32) -> Result<DeviceNode, HostError> {
        let major = procfs::major(&procfs::drivers(host), CHANNELS)
            .ok_or_else(|| HostError::new(format!("/proc/devices does not list {CHANNELS}")))?;
        let parameters = fact(&host.path(procfs::PARAMETERS)).unwrap_or_default();
        let count = field(&parameters, "ImexChannelCount", ':').and_then(|text| text.parse().ok());
        let count: u32 = count.ok_or_else(|| {
            HostError::new(format!("{} gives no ImexChannelCount", procfs::PARAMETERS))
        })?;
        if number >= count {
            return Err(HostError::new(format!(
                "the job has IMEX channel {number}, and the nvidia module has only {count}; load \
                 it with the default NVreg_ImexChannelCount"
            )));
        }
        Ok(DeviceNode {
            container_path: format!("/dev/{CHANNELS}/channel{number}").into(),
            source: NodeSource::Number { major, minor: number },
        })
    }

    fn host_probe(&self, host: &Host) -> Result<HostProbe, HostError> {
        let install = self.install(host)?;
        let daemon = HostDaemon::find(host, &install)
            .ok_or_else(|| HostError::new("the host no longer runs nvidia-imex"))?;
        daemon.probe(host, &install)
    }

    fn most_peers(&self) -> usize {
        MOST_PEERS
    }

    fn service(&self, host: &Host, peers: Peers) -> Result<Service, HostError> {
        own_daemon::service(host, &self.install(host)?, peers)
    }
}
