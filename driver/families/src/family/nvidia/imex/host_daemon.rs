//! An IMEX daemon that the host runs, or the container of its driver.

use std::path::{Path, PathBuf};

use polydra_model::channels::HostProbe;
use polydra_model::host::{entry_names, fact, field};
use polydra_model::service::RUN_ROOT;
use polydra_model::{Host, HostError};

use super::programs::{self, CONTROL, DAEMON};
use crate::family::nvidia::install::Install;

const USUAL_CONFIG: &str = "/etc/nvidia-imex/config.cfg";
/// The package has the config too, but only an admin or an installer writes the list of peers.
const USUAL_PEERS: &str = "/etc/nvidia-imex/nodes_config.cfg";

pub struct HostDaemon {
    /// The directory of the host that the daemon has as its `/`.
    root: PathBuf,
    config: PathBuf,
}

impl HostDaemon {
    /// The daemon that runs, or else the one that has been set up to run. Ours would keep that one
    /// from starting, since both need the same port.
    pub fn find(host: &Host, install: &Install) -> Option<Self> {
        let roots = [Path::new("/"), &install.root];
        let root_with = |file: &Path| {
            roots.into_iter().find(|root| host.resolve_under(root, file).is_ok()).map(PathBuf::from)
        };
        let of_peers = root_with(USUAL_PEERS.as_ref());
        match config_in_use(host) {
            Some(config) => {
                let root = of_peers.or_else(|| root_with(&config)).unwrap_or_else(|| "/".into());
                Some(Self { root, config })
            }
            None => Some(Self { root: of_peers?, config: USUAL_CONFIG.into() }),
        }
    }

    pub fn probe(self, host: &Host, install: &Install) -> Result<HostProbe, HostError> {
        let Self { root, config } = self;
        let name = config.display().to_string();
        let text = host.resolve_under(&root, &config).ok().and_then(|file| fact(&host.path(file)));
        let text = text.ok_or_else(|| HostError::new(format!("cannot read its config {name}")))?;
        if field(&text, "IMEX_CMD_ENABLED", '=') == Some("0") {
            let message = format!("it takes no questions; set IMEX_CMD_ENABLED=1 in {name}");
            return Err(HostError::new(message));
        }
        let to_reach = match field(&text, "IMEX_CMD_UNIX_DOMAIN_PATH", '=') {
            Some(socket) if !socket.is_empty() => vec![format!("--u={socket}")],
            _ => vec!["-c".into(), name],
        };
        let mut control = Path::new("/usr/bin").join(CONTROL);
        if host.resolve_under(&root, &control).is_err() {
            let on_host = programs::find(host, install, CONTROL)?;
            control = Path::new("/").join(on_host.strip_prefix(&root).unwrap_or(&on_host));
        }
        Ok(HostProbe { root, step: programs::ask_if_ready(control, to_reach) })
    }
}

/// The config of a running daemon that is not ours.
///
/// Any tenant can give a process the daemon's name, so only the host's PID namespace counts.
fn config_in_use(host: &Host) -> Option<PathBuf> {
    let namespace = |id: &str| host.path(format!("/proc/{id}/ns/pid")).read_link().ok();
    let read = |id: &str, file: &str| fact(&host.path(format!("/proc/{id}/{file}")));
    let config_of = |id: &String| {
        read(id, "comm").filter(|name| name == DAEMON && namespace(id) == namespace("1"))?;
        let line = read(id, "cmdline")?;
        let mut from_flag = line.split('\0').skip_while(|word| !["-c", "--config"].contains(word));
        let config = from_flag.nth(1).unwrap_or(USUAL_CONFIG);
        (!config.contains(RUN_ROOT)).then(|| config.into())
    };
    let ids = entry_names(&host.path("/proc"));
    ids.iter().filter(|id| id.parse::<u32>().is_ok()).find_map(config_of)
}
