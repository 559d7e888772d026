//! `polydra discover`: one round of the discovery that the node agent repeats.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use polydra_config::{ConfigFile, NodeConfig, NodeSoftware};
use polydra_families::{Families, Flags};
use polydra_model::host::{fact, field};
use polydra_model::{
    Context, Device, Discovery, Family, Host, Journal, Labels, Problem, Severity, physical_name,
};

use crate::output::{self, Format, Found};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    host: HostArgs,

    /// The node's name in `-o slices`
    #[arg(long, env = "POLYDRA_NODE_NAME", value_name = "NAME", default_value = "localhost")]
    node_name: String,

    /// Output format
    #[arg(short, long, env = "POLYDRA_OUTPUT", value_name = "FORMAT", default_value = "table")]
    output: Format,
}

/// The flags of every command that discovers on this host.
#[derive(Clone, clap::Args)]
pub struct HostArgs {
    /// Where this process sees the host's /
    #[arg(long, env = "POLYDRA_HOST_ROOT", value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,

    /// A file of NodeConfig documents
    #[arg(long, env = "POLYDRA_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The node's labels, which choose the NodeConfig document and describe a TPU slice
    #[arg(long, env = "POLYDRA_NODE_LABELS", value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = label)]
    pub node_labels: Vec<(String, String)>,

    /// The node's container runtime as `kubectl get nodes -o wide` shows it, for stacks that name one
    #[arg(long, env = "POLYDRA_CONTAINER_RUNTIME", value_name = "NAME://VERSION")]
    pub container_runtime: Option<String>,

    #[command(flatten)]
    pub families: Flags,

    /// The agent's notes of what it did to the hardware, for a caller that has found them.
    #[arg(skip)]
    pub notebook: Option<Journal>,
}

impl HostArgs {
    pub fn check_root(&self) -> Result<()> {
        let root = &self.host_root;
        ensure!(root.is_dir(), "--host-root {}: expected a directory", root.display());
        Ok(())
    }
}

/// One discovery, with what it ran on.
pub struct Round {
    pub host: Host,
    /// Configured, and each has [released](Family::release_driver) the hardware.
    pub families: Families,
    pub found: Found,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn run(args: &Args) -> Result<()> {
    let Round { found, .. } = round(&args.host)?;
    io::stdout().write_all(output::render(&found, args.output, &args.node_name)?.as_bytes())?;
    if matches!(args.output, Format::Table | Format::Slices) {
        for (family, problem) in &found.problems {
            eprintln!("problem: {family}: {problem}");
        }
    }
    Ok(())
}

pub fn round(args: &HostArgs) -> Result<Round> {
    args.check_root()?;
    let file = ConfigFile::load(args.config.as_deref())?;
    Ok(round_on(Host::new(&args.host_root), &file, args))
}

/// Like [`round`], for a caller that has the host and the config file already.
pub fn round_on(host: Host, file: &ConfigFile, args: &HostArgs) -> Round {
    if file.selects_by_label() && args.node_labels.is_empty() {
        eprintln!(
            "note: documents with a nodeSelector were skipped; give --node-labels to use them"
        );
    }
    let labels = Labels::from_iter(args.node_labels.clone());
    let config = Arc::new(file.for_node(&labels));
    let rules = config.clone();
    let context = Context {
        labels,
        partitioning: Some(Arc::new(move |whole| rules.partitioning(whole))),
        journal: args.notebook.clone(),
        ..Context::default()
    };

    let software = NodeSoftware {
        os: &os_image(&host).unwrap_or_default(),
        kernel: &fact(&host.path("/proc/sys/kernel/osrelease")).unwrap_or_default(),
        container_runtime: args.container_runtime.as_deref().unwrap_or_default(),
    };

    let families = Families::new(&args.families);
    families.configure(&config.settings);
    let mut found = Found::default();
    for (family, mut discovery) in discover(&host, &context, &config, &families, &args.families) {
        config.apply(family.as_ref(), &mut discovery, software);
        let family = family.name();
        discovery.devices.retain(|device| !config.excludes(device));
        for device in &mut discovery.devices {
            // One look cannot tell a reset that lasts from a routine one, and sees no events.
            let is_fatal = |signal: &&polydra_model::Signal| {
                config.severity(device, &signal.code).unwrap_or(signal.severity) == Severity::Fatal
            };
            let faults: Vec<_> =
                device.vitals.signals.iter().filter(is_fatal).map(ToString::to_string).collect();
            discovery.problems.extend(faults.iter().map(|fault| Problem::of_device(device, fault)));
            device.fault = device.fault.take().or(faults.into_iter().next());
        }
        let is_offered = |part: &Device| {
            let mut wholes = discovery.devices.iter().filter(|whole| whole.fault.is_none());
            !config.excludes(part) && wholes.any(|whole| whole.name == physical_name(&part.name))
        };
        found.on_demand.extend(discovery.on_demand.into_iter().filter(is_offered));
        let due = |(device, _)| Problem {
            device: Some(device),
            message: "the agent will change its layout once it is free".into(),
        };
        discovery.problems.extend(discovery.layouts_due.into_iter().map(due));
        discovery.devices.retain(|device| !device.only_in_parts);
        found.families.push(discovery.devices);
        found.problems.extend(discovery.problems.into_iter().map(|problem| (family, problem)));
    }
    Round { host, families, found }
}

/// What the kubelet would report.
fn os_image(host: &Host) -> Option<String> {
    let path = host.resolve("/etc/os-release").or_else(|_| host.resolve("/usr/lib/os-release"));
    let release = fact(&host.path(path.ok()?))?;
    Some(field(&release, "PRETTY_NAME", '=')?.trim_matches(['"', '\'']).to_owned())
}

/// Each family on a thread of its own, so that one that hangs costs no other.
fn discover(
    host: &Host,
    context: &Context,
    config: &NodeConfig,
    families: &Families,
    flags: &Flags,
) -> Vec<(Arc<dyn Family>, Discovery)> {
    let first_deadline = Instant::now() + flags.discovery_deadline();
    let is_patient = flags.waits_for_a_start();
    let mut running = Vec::new();
    for family in families.iter().filter(|family| config.serves(family.as_ref())) {
        let (sender, receiver) = mpsc::channel();
        running.push((family.clone(), receiver));
        let (family, host, context) = (family.clone(), host.clone(), context.clone());
        thread::spawn(move || {
            // A family whose library is starting gives up by itself in the end.
            loop {
                let found = family.discover(&host, &context);
                let is_last = !(found.is_starting && is_patient);
                if sender.send(found).is_err() || is_last {
                    break;
                }
            }
        });
    }
    let results = running.into_iter().map(|(family, receiver)| {
        let mut deadline = first_deadline;
        let found = loop {
            match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(found) if found.is_starting && is_patient => {
                    found.problems.iter().take(1).for_each(|problem| eprintln!("note: {problem}"));
                    deadline = Instant::now() + flags.discovery_deadline();
                }
                result => break result.unwrap_or_else(|_| Discovery::hung()),
            }
        };
        family.release_driver();
        (family, found)
    });
    results.collect()
}
