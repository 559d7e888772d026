//! Finds out whether a device is free, from the agent's ledger, the kubelet's checkpoints and the
//! host's processes. If one of those cannot be read, the device is not free.

mod holding;
mod kubelet;
mod ledger;
mod processes;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use polydra_ledger::{Record, read_records};
use polydra_model::{DRIVER, Device, Family, Host, Journal, is_within, physical_name};

use super::device_node::Node;
use super::stop::Objection;
use holding::Holding;
use ledger::ClaimName;

const KUBELET_DIR: &str = "/var/lib/kubelet";

#[derive(clap::Args)]
#[group(id = "holders")]
pub struct Args {
    /// In a pod: verify the devices that this claim of the pod holds, and not the free ones
    #[arg(long, env = "POLYDRA_VERIFY_CLAIM", value_name = "NAMESPACE/NAME", value_parser = claim)]
    claim: Option<ClaimName>,

    /// Where this process sees the kubelet's --root-dir [default: the host's /var/lib/kubelet]
    #[arg(long, env = "POLYDRA_KUBELET_DIR", value_name = "DIR")]
    kubelet_dir: Option<PathBuf>,
}

fn claim(text: &str) -> Result<ClaimName, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/NAME")?;
    Ok(ClaimName { namespace: namespace.into(), name: name.into() })
}

#[derive(Clone)]
pub struct Holders {
    host: Host,
    claim: Option<ClaimName>,
    kubelet_dir: PathBuf,
    /// Both places where the device plugins' directory may be. It does not follow the kubelet's
    /// root, but some platforms move it there.
    plugin_dirs: [PathBuf; 2],
}

impl Holders {
    pub fn new(args: &Args, host_root: &Path) -> Result<Self> {
        let host = Host::new(host_root);
        let usual = host.path(host.resolve(KUBELET_DIR).unwrap_or_else(|_| KUBELET_DIR.into()));
        if let Some(dir) = &args.kubelet_dir {
            ensure!(dir.is_dir(), "--kubelet-dir {}: expected a directory", dir.display());
        }
        let kubelet_dir = args.kubelet_dir.clone().unwrap_or_else(|| usual.clone());
        ensure!(
            kubelet_dir.join("pods").is_dir() || !processes::runs(&host, "kubelet"),
            "a kubelet runs here and {} is not its directory, so it is not known which devices \
             pods hold; give --kubelet-dir",
            kubelet_dir.display()
        );
        let plugin_dirs = [&usual, &kubelet_dir].map(|dir| dir.join("device-plugins"));
        Ok(Self { host, claim: args.claim.clone(), kubelet_dir, plugin_dirs })
    }

    fn agent_dir(&self) -> PathBuf {
        self.kubelet_dir.join("plugins").join(DRIVER)
    }

    pub fn journal(&self) -> Journal {
        Journal::new(self.agent_dir().join("hardware"))
    }

    pub fn has_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// The ledger's records of `--claim`, and then all the others.
    fn records(&self) -> Result<(Vec<Record>, Vec<Record>)> {
        let is_claimed = |record: &Record| {
            self.claim.as_ref().is_some_and(|claim| ledger::is_of_this_container(record, claim))
        };
        Ok(read_records(&self.agent_dir().join("ledger"))?.into_iter().partition(is_claimed))
    }

    /// The devices of `--claim`. There are none without that flag.
    pub fn claimed(&self) -> Result<BTreeSet<String>> {
        let Some(ClaimName { namespace, name }) = &self.claim else { return Ok(BTreeSet::new()) };
        let (claimed, _) = self.records()?;
        let devices: BTreeSet<_> = claimed.iter().flat_map(Record::held).cloned().collect();
        ensure!(
            !devices.is_empty(),
            "--claim {namespace}/{name}: the ledger in {} has no such claim that holds devices \
             for this container",
            self.agent_dir().display()
        );
        Ok(devices)
    }

    /// Checks that neither the ledger nor the kubelet has given a device of `set` to anyone else.
    /// `members` are all the devices of its family. This is cheap enough to repeat while a
    /// container runs.
    pub fn check_records(
        &self,
        family: &dyn Family,
        set: &[&Device],
        members: &[&Device],
    ) -> Result<(), Objection> {
        let (claimed, others) = self.records().map_err(Objection::Unknown)?;
        let mut holdings: Vec<_> = others.iter().flat_map(ledger::holdings).collect();
        if !self.has_claim() {
            holdings.extend(self.kubelet_holdings(family, members).map_err(Objection::Unknown)?);
        }
        for device in set {
            let is_in_the_way = |holding: &&Holding| match &holding.device {
                // The agent has given the claim its partitions, so no other holder overlaps them.
                Some(name) if self.has_claim() => is_within(name, &device.name),
                Some(name) => overlaps(name, device, members),
                None => true,
            };
            if let Some(Holding { holder, device }) = holdings.iter().find(is_in_the_way) {
                return Err(match device {
                    Some(_) => Objection::Held(holder.clone()),
                    None => Objection::MayBeHeld(holder.clone()),
                });
            }
            let has_all = |record| ledger::has_all_of(record, &device.name);
            if self.has_claim() && !claimed.iter().any(has_all) {
                return Err(Objection::PartlyClaimed);
            }
        }
        Ok(())
    }

    fn kubelet_holdings(&self, family: &dyn Family, members: &[&Device]) -> Result<Vec<Holding>> {
        let mut holdings = kubelet::claims(&self.kubelet_dir, family)?;
        for dir in &self.plugin_dirs {
            holdings.extend(kubelet::assignments(dir, family, members)?);
        }
        Ok(holdings)
    }

    /// Checks that no process is using the device that has these nodes.
    pub fn check_processes(&self, nodes: &[Node]) -> Result<(), Objection> {
        match processes::with_open(&self.host, nodes) {
            Ok(Some(objection)) => Err(objection),
            // Without a claim, only a look at every process shows that nobody else is using it.
            _ if self.has_claim() => Ok(()),
            Ok(None) if processes::are_all_seen(&self.host) => Ok(()),
            Ok(None) => Err(Objection::Unknown(anyhow!(
                "{} does not list all of the host's processes; share the host's PID namespace",
                self.host.path("/proc").display()
            ))),
            Err(error) => Err(Objection::Unknown(error)),
        }
    }
}

/// Whether the device named `held` has hardware in common with `device`. A held partition that
/// discovery does not list is an on-demand one or is of an earlier layout, and may lie anywhere on
/// its physical device.
fn overlaps(held: &str, device: &Device, members: &[&Device]) -> bool {
    let is_listed = members.iter().any(|member| is_within(held, &member.name));
    is_within(held, &device.name)
        || is_within(&device.name, held)
        || !is_listed && physical_name(held) == physical_name(&device.name)
}
