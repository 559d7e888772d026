//! The command line, and the paths that follow from it.

use std::net::SocketAddr;
use std::path::{Component, Path, PathBuf};

use clap::value_parser;
use polydra_api::node_status::{self, UsefulWhen};
use polydra_model::{DRIVER, Host};

const RUNTIME_SOCKETS: [&str; 5] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
];

/// Polydra's node agent: publishes this node's accelerators and prepares them for pods
#[derive(clap::Parser)]
#[command(name = "polydra-node", version, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// This node's name in the cluster
    #[arg(long, env = "POLYDRA_NODE_NAME", value_name = "NAME")]
    #[arg(required = true, value_parser = node_name)]
    pub node_name: Option<String>,

    /// This pod's name. With it, an agent that fails its checks leaves the node to the one that it
    /// is to replace
    #[arg(long, env = "POLYDRA_POD_NAME", value_name = "NAME")]
    pub pod_name: Option<String>,

    /// A file of NodeConfig documents
    #[arg(long, env = "POLYDRA_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Which kubelet API serves the devices, unless the node's label says
    #[arg(long, env = "POLYDRA_MODE", default_value = "auto")]
    pub mode: Mode,

    /// The key of a taint that new nodes start with, which the agent removes once its node is
    /// served
    #[arg(long, env = "POLYDRA_STARTUP_TAINT", value_name = "KEY")]
    #[arg(default_value = polydra_api::autoscaler::STARTUP_TAINT, value_parser = startup_taint)]
    pub startup_taint: String,

    /// The kubelet's --root-dir, which this process must see at the same path
    #[arg(long, env = "POLYDRA_KUBELET_DIR", value_name = "DIR")]
    #[arg(default_value = "/var/lib/kubelet", value_parser = absolute)]
    pub kubelet_dir: PathBuf,

    /// The kubelet's directory for device plugins, which does not follow its --root-dir
    #[arg(long, env = "POLYDRA_DEVICE_PLUGIN_DIR", value_name = "DIR")]
    #[arg(default_value = "/var/lib/kubelet/device-plugins", value_parser = absolute)]
    pub device_plugin_dir: PathBuf,

    /// Where the container runtime reads CDI specs, which this process must see at the same path
    #[arg(long, env = "POLYDRA_CDI_DIR", value_name = "DIR")]
    #[arg(default_value = "/var/run/cdi", value_parser = absolute)]
    pub cdi_dir: PathBuf,

    /// Where this process sees the host's /
    #[arg(long, env = "POLYDRA_HOST_ROOT", value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,

    /// Where the container runtime sees that same tree
    #[arg(long, env = "POLYDRA_CDI_HOST_ROOT", value_name = "DIR")]
    #[arg(default_value = "/", value_parser = absolute)]
    pub cdi_host_root: PathBuf,

    /// The node's paths at which to look for the container runtime
    #[arg(long, env = "POLYDRA_RUNTIME_SOCKET", value_name = "PATH,...")]
    #[arg(value_delimiter = ',', default_values = RUNTIME_SOCKETS, value_parser = absolute)]
    pub runtime_socket: Vec<PathBuf>,

    /// Whether a claim's containers get the file of device facts
    #[arg(long, env = "POLYDRA_DEVICE_METADATA", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    pub device_metadata: bool,

    /// Whether the scheduler waits for a partition to be made, on clusters that can
    #[arg(long, env = "POLYDRA_BINDING_CONDITIONS", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    pub binding_conditions: bool,

    #[command(flatten)]
    pub eviction_rules: EvictionRules,

    /// Seconds between discoveries
    #[arg(long, env = "POLYDRA_DISCOVERY_INTERVAL", value_name = "SECONDS")]
    #[arg(default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    pub discovery_interval: u64,

    /// Seconds for which a fault's evidence must be gone before its device is offered again
    #[arg(long, env = "POLYDRA_RECOVERY_DELAY", value_name = "SECONDS")]
    #[arg(default_value_t = 30, value_parser = value_parser!(u64).range(0..=3600))]
    pub recovery_delay: u64,

    /// Whether a free device is reset when its vendor prescribes that for its fault
    #[arg(long, env = "POLYDRA_AUTOMATIC_RESET", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    pub automatic_reset: bool,

    /// Seconds after which a reset counts as hung
    #[arg(long, env = "POLYDRA_RESET_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value_t = 180, value_parser = value_parser!(u64).range(1..=3600))]
    pub reset_timeout: u64,

    #[command(flatten)]
    pub families: polydra_families::Flags,

    /// Where to serve /healthz, /readyz, /metrics and /telemetry [default: nowhere]
    #[arg(long, env = "POLYDRA_HTTP_ADDRESS", value_name = "[IP]:PORT")]
    #[arg(value_parser = listen_addresses)]
    pub http_address: Option<ListenAddresses>,

    /// Holds the token that reading telemetry and tenants' names takes [default: none is needed]
    #[arg(long, env = "POLYDRA_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// The mean utilization, from 0 to 1, above which a device counts as useful
    #[arg(long, env = "POLYDRA_USEFUL_UTILIZATION", value_name = "RATIO")]
    #[arg(default_value_t = UsefulWhen::default().utilization, value_parser = ratio)]
    pub useful_utilization: f64,

    /// Seconds over which that mean is taken
    #[arg(long, env = "POLYDRA_USEFUL_WINDOW", value_name = "SECONDS")]
    #[arg(default_value_t = UsefulWhen::default().for_seconds)]
    #[arg(value_parser = value_parser!(u64).range(5..=86400))]
    pub useful_window: u64,

    /// error, warn, info, debug or trace
    #[arg(long, env = "POLYDRA_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Mode {
    Auto,
    Dra,
    DevicePlugin,
}

impl Mode {
    /// The mode that the flag demands, or `None` if it leaves the choice to the agent.
    pub fn fixed(self) -> Option<node_status::Mode> {
        match self {
            Self::Auto => None,
            Self::Dra => Some(node_status::Mode::Dra),
            Self::DevicePlugin => Some(node_status::Mode::DevicePlugin),
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Free the devices of a claim that the kubelet has forgotten; no container may still use them
    Release { claim_uid: String },
    /// Fail if a flag, the config or the hook is invalid; the chart runs this before an upgrade
    CheckConfig,
    /// Run the vendors' daemons that must outlive the agent; the chart runs this
    Supervise,
    /// Fail while any device that we gave out is held; the chart runs this
    BeforeUninstall(Agents),
    /// Delete the driver's slices and node labels once its agents have gone; the chart runs this
    AfterUninstall(Agents),
}

/// The agents' pods, in this pod's namespace.
#[derive(clap::Args)]
pub struct Agents {
    /// The label selector of the agents' pods
    #[arg(long, env = "POLYDRA_AGENT_SELECTOR")]
    pub agent_selector: String,

    /// The port of their --http-address
    #[arg(long, env = "POLYDRA_AGENT_PORT")]
    pub agent_port: u16,
}

#[derive(Clone, Debug, clap::Args)]
pub struct EvictionRules {
    /// Whether to evict the pods with our claims when a vendor's operator replaces their driver
    #[arg(long = "upgrade-evict", env = "POLYDRA_UPGRADE_EVICT")]
    #[arg(value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub evict: bool,

    /// Whether that includes pods that no controller would replace
    #[arg(long = "upgrade-force", env = "POLYDRA_UPGRADE_FORCE")]
    #[arg(value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    pub force: bool,

    /// Whether that includes pods with an emptyDir volume
    #[arg(long = "upgrade-delete-empty-dir", env = "POLYDRA_UPGRADE_DELETE_EMPTY_DIR")]
    #[arg(value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    pub delete_empty_dir: bool,
}

impl Args {
    /// The directory of our own state, which outlasts a reboot and which the host sees too.
    pub fn plugin_dir(&self) -> PathBuf {
        self.kubelet_dir.join("plugins").join(DRIVER)
    }

    pub fn useful_when(&self) -> UsefulWhen {
        UsefulWhen { utilization: self.useful_utilization, for_seconds: self.useful_window }
    }

    /// Where this process sees the `/` of the kubelet and the runtime. That is `--host-root`, less
    /// the `--cdi-host-root` at its end.
    pub fn node_root(&self) -> Host {
        let mut root = self.host_root.clone();
        let shared = self.cdi_host_root.strip_prefix("/").unwrap_or(&self.cdi_host_root);
        if root.ends_with(shared) {
            root = root
                .ancestors()
                .nth(shared.components().count())
                .map(Path::to_owned)
                .unwrap_or(root);
        }
        Host::new(root)
    }
}

/// The addresses to try in order, until one can be bound.
#[derive(Clone)]
pub struct ListenAddresses(pub Vec<SocketAddr>);

/// `:PORT` means every address, of both IPv4 and IPv6 where the kernel has IPv6.
fn listen_addresses(text: &str) -> Result<ListenAddresses, &'static str> {
    let hosts: &[&str] = if text.starts_with(':') { &["[::]", "0.0.0.0"] } else { &[""] };
    let addresses =
        hosts.iter().map(|host| format!("{host}{text}").parse()).collect::<Result<_, _>>();
    addresses.map(ListenAddresses).map_err(|_| "expected :PORT or IP:PORT")
}

fn absolute(text: &str) -> Result<PathBuf, &'static str> {
    let path: PathBuf = Path::new(text).components().collect();
    let plain = path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
    plain.then_some(path).ok_or("expected an absolute path without ..")
}

fn startup_taint(text: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
    if text.is_empty() || !text.bytes().all(allowed) {
        Err("expected a taint's key, without a value or an effect")
    } else if text == node_status::MIGRATING_TAINT || text.starts_with("node.kubernetes.io/") {
        Err("that taint has another meaning; choose a key of your own")
    } else {
        Ok(text.to_owned())
    }
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text.parse().ok().filter(|ratio| (0.0..1.0).contains(ratio));
    ratio.ok_or("expected a number from 0 to under 1, such as 0.1")
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    let valid = (1..=253).contains(&text.len()) && text.bytes().all(allowed);
    valid
        .then(|| text.to_owned())
        .ok_or("expected a Node's name: lower-case letters, digits, - and .")
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;

    #[test]
    fn every_flag_has_an_environment_variable() {
        for arg in Args::command().get_arguments() {
            let expected =
                format!("POLYDRA_{}", arg.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(arg.get_env().unwrap(), expected.as_str());
        }
    }

    #[test]
    fn device_metadata_is_on_unless_turned_off() {
        assert!(Args::parse_from(["", "--node-name=n"]).device_metadata);
        assert!(
            !Args::parse_from(["", "--node-name=n", "--device-metadata=false"]).device_metadata
        );
    }

    #[test]
    fn the_node_root_is_the_host_root_less_the_runtimes_view() {
        for (host, cdi, node) in [
            ("/host", "/", "/host"),
            ("/host/a/b", "/a/b/", "/host"),
            ("/a", "/a", "/"),
            ("/host", "/a", "/host"),
        ] {
            let args = Args::parse_from([
                "",
                "--node-name=n",
                "--host-root",
                host,
                "--cdi-host-root",
                cdi,
            ]);
            assert_eq!(args.node_root().path("/"), Path::new(node));
        }
    }
}
