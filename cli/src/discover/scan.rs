//! One run of every family's discovery, with the node config applied to what they find.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use polydra_config::{ConfigFile, NodeConfig, NodeSoftware};
use polydra_families::{Families, Flags};
use polydra_model::host::{fact, field};
use polydra_model::vfio::{Loans, Stage};
use polydra_model::{
    Context, Device, Discovery, Family, Host, Labels, Problem, Severity, Signal, physical_name,
};

use super::host_args::HostArgs;
use crate::terminal::tell;

/// What a scan found, and what it ran on.
pub struct Scan {
    pub host: Host,
    /// They are configured, and each has [released](Family::release_driver) the hardware, except as
    /// [`HostArgs::sets_limits`] says.
    pub families: Families,
    pub found: Found,
}

/// The devices that the agent would publish, and the problems that it would report.
#[derive(Default)]
pub struct Found {
    /// The devices of each family.
    pub families: Vec<Vec<Device>>,
    /// The partitions that would be made when a claim asks for one.
    pub on_demand: Vec<Device>,
    /// Each problem, after the name of its family.
    pub problems: Vec<(&'static str, Problem)>,
}

impl Scan {
    /// Scans the host that the flags name, with the config file that they name.
    pub fn run(args: &HostArgs) -> Result<Self> {
        args.check_root()?;
        let file = ConfigFile::load(args.config.as_deref())?;
        Ok(Self::run_on(Host::new(&args.host_root), &file, args))
    }

    /// Like [`Self::run`], for a caller that has the host and the config file already.
    pub fn run_on(host: Host, file: &ConfigFile, args: &HostArgs) -> Self {
        if file.selects_by_label() && args.node_labels.is_empty() {
            tell(
                "note: documents with a nodeSelector were skipped; give --node-labels to use them",
            );
        }
        let labels = Labels::from_iter(args.node_labels.clone());
        let config = Arc::new(file.for_node(&labels));
        let (rules, matchers) = (config.clone(), config.clone());
        let context = Context {
            labels,
            partitioning: Some(Arc::new(move |whole| rules.partitioning(whole))),
            matches_partition_rule: Some(Arc::new(move |whole| matchers.has_partition_rule(whole))),
            journal: args.journal.clone(),
            limits_memory: args.sets_limits,
            ..Context::default()
        };
        let software = NodeSoftware {
            os: &os_image(&host).unwrap_or_default(),
            kernel: &fact(&host.path("/proc/sys/kernel/osrelease")).unwrap_or_default(),
            container_runtime: args.container_runtime.as_deref().unwrap_or_default(),
        };

        let families = Families::new(&args.families);
        families.configure(&config.settings);
        let discoveries = discover(&host, &context, &config, &families, &args.families);
        let mut found = Found::default();
        for (family, mut discovery) in discoveries {
            let loans = args.journal.as_ref().map(Loans::beside);
            let mut lent = loans.map(|all| all.of_family(&host, family.name())).unwrap_or_default();
            lent.retain(|loan| loan.stage == Stage::Lent);
            config.offer_passthrough(&host, family.as_ref(), &lent, &context.held, &mut discovery);
            config.apply(family.as_ref(), &mut discovery, software);
            found.add(family.name(), discovery, &config);
        }
        Self { host, families, found }
    }
}

impl Found {
    /// Adds one family's devices, without those that the config excludes.
    fn add(&mut self, family: &'static str, mut discovery: Discovery, config: &NodeConfig) {
        discovery.devices.retain(|device| !config.excludes(device));
        for device in &mut discovery.devices {
            // Only fatal signals count here. The others need the agent's history: one scan cannot
            // tell a lasting reset from a routine one, and it sees no events.
            let is_fatal = |signal: &&Signal| {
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
        self.on_demand.extend(discovery.on_demand.into_iter().filter(is_offered));
        let awaits_layout = |(device, _)| Problem {
            device: Some(device),
            message: "the agent will change its layout once it is free".into(),
        };
        discovery.problems.extend(discovery.layouts_due.into_iter().map(awaits_layout));
        discovery.devices.retain(|device| !device.only_in_parts);
        self.families.push(discovery.devices);
        self.problems.extend(discovery.problems.into_iter().map(|problem| (family, problem)));
    }
}

/// The `osImage` that the kubelet would report for this host.
fn os_image(host: &Host) -> Option<String> {
    let path = host.resolve("/etc/os-release").or_else(|_| host.resolve("/usr/lib/os-release"));
    let release = fact(&host.path(path.ok()?))?;
    Some(field(&release, "PRETTY_NAME", '=')?.trim_matches(['"', '\'']).to_owned())
}

/// Runs each family on a thread of its own, so that one that hangs does not hide the others.
fn discover(
    host: &Host,
    context: &Context,
    config: &NodeConfig,
    families: &Families,
    flags: &Flags,
) -> Vec<(Arc<dyn Family>, Discovery)> {
    let first_deadline = Instant::now() + flags.discovery_deadline();
    let waits_for_start = flags.waits_for_a_start();
    let mut running = Vec::new();
    for family in families.iter().filter(|family| config.serves(family.as_ref())) {
        let (sender, receiver) = mpsc::channel();
        running.push((family.clone(), receiver));
        let (family, host, context) = (family.clone(), host.clone(), context.clone());
        thread::spawn(move || {
            // This loop ends, because a family stops waiting for its library to start after a
            // while.
            loop {
                let found = family.discover(&host, &context);
                let is_last = !(found.is_starting && waits_for_start);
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
                Ok(found) if found.is_starting && waits_for_start => {
                    if let Some(problem) = found.problems.first() {
                        tell(&format!("note: {problem}"));
                    }
                    deadline = Instant::now() + flags.discovery_deadline();
                }
                result => break result.unwrap_or_else(|_| Discovery::hung()),
            }
        };
        if !(context.limits_memory && found.devices.iter().any(|device| device.can_limit_memory)) {
            family.release_driver();
        }
        (family, found)
    });
    results.collect()
}
