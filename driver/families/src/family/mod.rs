//! The list of families. To add one, declare its module and give it a line in [`FAMILIES`].
//!
//! A family that has a section in the node config also needs a field in [`Settings`], and one that
//! has command-line flags needs a field in [`Flags`].

mod amd;
mod cpu;
mod cuda;
mod custom;
mod gaudi;
mod intel_gpu;
mod jetson;
mod neuron;
mod npu;
mod nvidia;
mod tpu;

use std::process::ExitCode;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use polydra_model::{Family, Unsupported};
use serde::Deserialize;

use crate::catalog::Catalog;
use crate::common::{Section, Shared};

/// Every family, in the order in which a claim that fits several gets their devices.
///
/// A new family goes before `custom`, which keeps declared devices off the hardware of those
/// before it.
const FAMILIES: &[(&Catalog, Constructor)] = &[
    (&amd::CATALOG, |setup| Arc::new(amd::Amd::new(setup.section(|all| &all.amd)))),
    (&nvidia::CATALOG, |setup| {
        let (flags, timeout) = (setup.flags.nvidia.clone(), setup.flags.library_timeout());
        Arc::new(nvidia::Nvidia::new(flags, timeout, setup.section(|all| &all.nvidia)))
    }),
    (&gaudi::CATALOG, |_| Arc::new(gaudi::Gaudi::default())),
    (&neuron::CATALOG, |setup| Arc::new(neuron::Neuron::new(setup.section(|all| &all.neuron)))),
    (&tpu::CATALOG, |setup| {
        Arc::new(tpu::Tpu::new(&setup.flags.tpu, setup.section(|all| &all.tpu)))
    }),
    (&intel_gpu::CATALOG, |_| Arc::new(intel_gpu::IntelGpu::default())),
    (&jetson::CATALOG, |_| Arc::new(jetson::Jetson)),
    (&npu::CATALOG, |_| Arc::new(npu::Npu::default())),
    (&custom::CATALOG, |setup| {
        Arc::new(custom::Custom::new(setup.earlier.to_vec(), setup.section(|all| &all.custom)))
    }),
    (&cpu::CATALOG, |_| Arc::new(cpu::Cpu)),
];

/// The families' own flags, for a binary to flatten into its command line.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// Seconds after which a family's discovery counts as hung [default: 60]
    #[arg(long, env = "POLYDRA_DISCOVERY_TIMEOUT", value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    discovery_timeout: Option<u64>,

    #[command(flatten)]
    nvidia: nvidia::NvidiaFlags,

    #[command(flatten)]
    tpu: tpu::TpuFlags,
}

impl Flags {
    /// The default is long, because a vendor's library can take many seconds to wake eight idle
    /// GPUs.
    fn library_timeout(&self) -> Duration {
        Duration::from_secs(self.discovery_timeout.unwrap_or(60))
    }

    /// Whether a command repeats a discovery while a vendor's library is still starting. A timeout
    /// that the user has given is a limit on the whole command.
    pub fn waits_for_a_start(&self) -> bool {
        self.discovery_timeout.is_none()
    }

    /// How long a caller waits for [`Family::discover`]. It is a little longer than the timeout, so
    /// that a family which times its own library out can say so in its own message.
    pub fn discovery_deadline(&self) -> Duration {
        self.library_timeout() + Duration::from_secs(2)
    }
}

/// The families' sections of the node config, which are the keys under `settings`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    amd: Option<amd::Settings>,
    custom: Option<Vec<custom::Declaration>>,
    neuron: Option<neuron::Settings>,
    nvidia: Option<nvidia::Settings>,
    tpu: Option<tpu::Settings>,
}

impl Settings {
    /// Checks the number of entries in `custom`, which parsing does not limit.
    pub fn check(&self) -> Result<(), Unsupported> {
        // Each declaration costs every discovery a search of the bus or of `/dev`.
        const MOST_DECLARATIONS: usize = 256;
        if self.custom.as_ref().is_some_and(|all| all.len() > MOST_DECLARATIONS) {
            return Err(Unsupported::new(format!("more than {MOST_DECLARATIONS} entries")));
        }
        Ok(())
    }
}

/// Runs a family's helper process, if this program was started as one, and returns its exit code.
///
/// Families load vendors' libraries in a second copy of the running program. So a binary that
/// discovers must call this first, and exit if it returns a code.
pub fn run_as_child() -> Option<ExitCode> {
    nvidia::run_as_child()
}

type Constructor = fn(&Setup) -> Arc<dyn Family>;

/// What a family's constructor can draw on.
struct Setup<'a> {
    flags: &'a Flags,
    settings: &'a Shared<Settings>,
    /// The families that come before this one in the list.
    earlier: &'a [Arc<dyn Family>],
}

impl Setup<'_> {
    /// A handle to one field of the settings, which has its default while the config omits it.
    fn section<T: Clone + Default + 'static>(
        &self,
        field: fn(&Settings) -> &Option<T>,
    ) -> Section<T> {
        let settings = self.settings.clone();
        Section::new(move || field(&settings.lock()).clone().unwrap_or_default())
    }
}

pub(crate) fn create_all(flags: &Flags, settings: &Shared<Settings>) -> Vec<Arc<dyn Family>> {
    // The constructors are copied out at compile time, so that the linker can leave the catalogs,
    // and the code that they point to, out of the agent.
    #[allow(clippy::indexing_slicing, reason = "a bad index would fail the build")]
    const CONSTRUCTORS: [Constructor; FAMILIES.len()] = {
        let mut constructors = [FAMILIES[0].1; FAMILIES.len()];
        let mut index = 0;
        while index < FAMILIES.len() {
            (_, constructors[index]) = FAMILIES[index];
            index += 1;
        }
        constructors
    };
    let mut families = Vec::new();
    for construct in CONSTRUCTORS {
        families.push(construct(&Setup { flags, settings, earlier: &families }));
    }
    families
}

/// Every family's catalog, in the order in which generated lists and selectors name them.
pub fn catalogs() -> &'static [&'static Catalog] {
    /// The order of the first release. Other families follow these, so that a new one changes no
    /// part of the text that clusters already have.
    const FIRST: &[&str] = &["nvidia", "amd", "intel-gpu", "npu", "gaudi", "tpu", "neuron"];
    static CATALOGS: LazyLock<Vec<&Catalog>> = LazyLock::new(|| {
        let mut catalogs = Vec::from_iter(FAMILIES.iter().map(|(catalog, _)| *catalog));
        catalogs.sort_by_key(|catalog| {
            FIRST.iter().position(|name| *name == catalog.family).unwrap_or(FIRST.len())
        });
        catalogs
    });
    &CATALOGS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_is_listed_with_its_catalog() {
        let families = create_all(&Flags::default(), &Shared::default());
        for (family, (catalog, _)) in families.iter().zip(FAMILIES) {
            assert_eq!(family.name(), catalog.family);
        }
    }
}
