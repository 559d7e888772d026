//! Whether a device may be touched. Whatever cannot be read counts against it.

mod kubelet;
mod ledger;
mod processes;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use polydra_model::{DRIVER, Device, Family, Host, Journal, is_within, physical_name};

use super::container::Node;
use ledger::Record;

const KUBELET_DIR: &str = "/var/lib/kubelet";

#[derive(clap::Args)]
#[group(id = "holders")]
pub struct Args {
    /// In a pod: verify the devices that this claim of the pod holds, and not the free ones
    #[arg(long, env = "POLYDRA_VERIFY_CLAIM", value_name = "NAMESPACE/NAME", value_parser = claim)]
    claim: Option<(String, String)>,

    /// Where this process sees the kubelet's --root-dir [default: the host's /var/lib/kubelet]
    #[arg(long, env = "POLYDRA_KUBELET_DIR", value_name = "DIR")]
    kubelet_dir: Option<PathBuf>,
}

fn claim(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/NAME")?;
    Ok((namespace.into(), name.into()))
}

#[derive(Clone)]
pub struct Holders {
    host: Host,
    claim: Option<(String, String)>,
    kubelet_dir: PathBuf,
    /// The directory of device plugins does not follow the kubelet's root, but some platforms move it.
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

    pub fn notebook(&self) -> Journal {
        Journal::new(self.agent_dir().join("hardware"))
    }

    pub fn has_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// The ledger's records of the claim, and all others.
    fn records(&self) -> Result<(Vec<Record>, Vec<Record>)> {
        let is_claimed = |record: &Record| {
            self.claim.as_ref().is_some_and(|(namespace, name)| record.is_ours(namespace, name))
        };
        Ok(ledger::read(&self.agent_dir().join("ledger"))?.into_iter().partition(is_claimed))
    }

    /// The devices of `--claim`.
    pub fn claimed(&self) -> Result<BTreeSet<String>> {
        let Some((namespace, name)) = &self.claim else { return Ok(BTreeSet::new()) };
        let (own, _) = self.records()?;
        let devices: BTreeSet<_> = own.iter().flat_map(Record::held).cloned().collect();
        ensure!(
            !devices.is_empty(),
            "--claim {namespace}/{name}: the ledger in {} has no such claim that holds devices \
             for this container",
            self.agent_dir().display()
        );
        Ok(devices)
    }

    /// Why the node's files forbid touching this set. `members` are all of its family's devices.
    /// It is cheap enough to ask again and again.
    pub fn on_record(
        &self,
        family: &dyn Family,
        set: &[&Device],
        members: &[&Device],
    ) -> Option<String> {
        let objection = || {
            let (own, others) = self.records()?;
            let mut held: Vec<_> = others.iter().flat_map(Record::holdings).collect();
            if !self.has_claim() {
                held.extend(kubelet::claims(&self.kubelet_dir, family)?);
                for dir in &self.plugin_dirs {
                    held.extend(kubelet::assignments(dir, family, members)?);
                }
            }
            for device in set {
                // The agent has given the claim its parts, and so knows that no other overlaps them.
                let is_in_the_way = |holding: &&Holding| match &holding.device {
                    Some(name) if self.has_claim() => is_within(name, &device.name),
                    Some(name) => overlaps(name, device, members),
                    None => true,
                };
                if let Some(holding) = held.iter().find(is_in_the_way) {
                    let verb = if holding.device.is_some() { "holds" } else { "may hold" };
                    return Ok(Some(format!("{} {verb} it", holding.holder)));
                }
                if self.has_claim() && !own.iter().any(|record| record.has_all_of(&device.name)) {
                    return Ok(Some("the claim does not hold all of it".into()));
                }
            }
            Ok(None)
        };
        objection().unwrap_or_else(unknown)
    }

    /// Why a process forbids touching the device of these nodes.
    pub fn with_open(&self, nodes: &[Node]) -> Option<String> {
        match processes::with_open(&self.host, nodes) {
            Ok(Some(user)) => Some(user),
            // Without a claim, only a look at every process shows that nobody else is using it.
            _ if self.has_claim() => None,
            Ok(None) if processes::are_all_seen(&self.host) => None,
            Ok(None) => unknown(anyhow!(
                "{} does not list all of the host's processes; share the host's PID namespace",
                self.host.path("/proc").display()
            )),
            Err(error) => unknown(error),
        }
    }
}

struct Holding {
    holder: String,
    /// `None` if it is not known which of the family's.
    device: Option<String>,
}

fn unknown(error: anyhow::Error) -> Option<String> {
    Some(format!("it is not known whether it is free: {error:#}"))
}

/// A held part that discovery does not list is one on demand or of an earlier layout, and may lie
/// anywhere on its device.
fn overlaps(held: &str, device: &Device, members: &[&Device]) -> bool {
    let is_listed = members.iter().any(|member| is_within(held, &member.name));
    is_within(held, &device.name)
        || is_within(&device.name, held)
        || !is_listed && physical_name(held) == physical_name(&device.name)
}
