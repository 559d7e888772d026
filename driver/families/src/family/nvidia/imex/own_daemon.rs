//! Describes our own IMEX daemon to the supervisor.

use polydra_model::channels::SERVICE;
use polydra_model::service::{Peers, RunDir, Service, Step};
use polydra_model::{Host, HostError};

use super::programs::{self, CONTROL, DAEMON};
use crate::family::nvidia::install::Install;
use crate::family::nvidia::{edits, libraries};

/// An older daemon takes no names for its peers, so each new peer would restart it.
const FIRST_VERSION: [u32; 3] = [570, 158, 1];
const CONFIG_FILE: &str = "imex.cfg";
const PEERS_FILE: &str = "peers.cfg";

/// Why this host cannot run our daemon.
pub fn obstacle(host: &Host, install: &Install) -> Option<String> {
    if let Err(missing) = programs::find(host, install, DAEMON) {
        return Some(missing.to_string());
    }
    let version = &install.version;
    let numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    numbers.lt(FIRST_VERSION).then(|| {
        format!("the host runs no {DAEMON}, and Polydra cannot run that of driver {version}")
    })
}

pub fn service(host: &Host, install: &Install, peers: Peers) -> Result<Service, HostError> {
    let Peers { fabric, index, addresses } = &peers;
    let address = (addresses.get(*index).copied().flatten())
        .ok_or_else(|| HostError::new("the Node has no InternalIP"))?;
    let program = |name| programs::find(host, install, name).map(|path| host.path(path));
    edits::nodes::provide_capability(host, "fabric-imex-mgmt")?;

    let dir = RunDir::of(host, SERVICE);
    let [config_file, peers_file, socket, links] = [
        dir.path().join(CONFIG_FILE),
        dir.path().join(PEERS_FILE),
        dir.sockets().join("imex"),
        dir.links(),
    ]
    .map(|path| path.display().to_string());
    // Without a file's name, the daemon writes to the supervisor's log.
    let config = format!(
        "DAEMONIZE=0\nLOG_LEVEL=4\nLOG_USE_SYSLOG=0\nLOG_FILE_NAME=\nSTATS_FILE_NAME=\n\
         BIND_INTERFACE_IP={address}\nSERVER_PORT=50000\nIMEX_NODE_CONFIG_FILE={peers_file}\n\
         IMEX_WAIT_FOR_QUORUM=RECOVERY\nIMEX_CMD_ENABLED=1\nIMEX_CMD_BIND_INTERFACE_IP=127.0.0.1\n\
         IMEX_CMD_PORT=50005\nIMEX_CMD_UNIX_DOMAIN_PATH={socket}\n"
    );
    let names = String::from_iter((0..addresses.len()).map(|index| Peers::name(index) + "\n"));
    let ask = programs::ask_if_ready(program(CONTROL)?, vec![format!("--u={socket}")]);
    let args = vec!["-c".into(), config_file];
    Ok(Service {
        version: Service::VERSION,
        purpose: format!("IMEX as peer {index} of {fabric}, at {address}"),
        daemon: Step { program: program(DAEMON)?, args, ..Step::default() },
        env: [("LD_LIBRARY_PATH".into(), links)].into(),
        links: libraries::links(host, install)?,
        start: vec![ask.clone()],
        probe: ask,
        stop: Vec::new(),
        files: [(CONFIG_FILE.into(), config), (PEERS_FILE.into(), names)].into(),
        peers: Some(peers),
    })
}
