//! The accelerator families. Each is one module behind [`Family`], registered in [`Families::new`].

mod amd;
pub mod capacity;
mod common;
pub mod conversion;
mod cpu;
mod custom;
mod gaudi;
mod intel_gpu;
mod jetson;
mod neuron;
mod npu;
mod nvidia;
pub mod probe;
mod tpu;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use polydra_model::Family;
use serde::Deserialize;

use common::Shared;

pub use polydra_model::RUNTIMES;

/// The families' own flags, for a binary to flatten into its command line.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// Seconds after which a family's discovery counts as hung [default: 60]
    #[arg(long, env = "POLYDRA_DISCOVERY_TIMEOUT", value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
    discovery_timeout: Option<u64>,

    #[command(flatten)]
    nvidia: nvidia::NvidiaFlags,

    #[command(flatten)]
    tpu: tpu::TpuFlags,
}

impl Flags {
    /// Long by default: a vendor library can take many seconds to wake eight idle GPUs.
    fn library_timeout(&self) -> Duration {
        Duration::from_secs(self.discovery_timeout.unwrap_or(60))
    }

    /// Whether a command repeats a discovery while a vendor's library is still starting. A timeout
    /// that the user has given is a limit on the whole command.
    pub fn waits_for_a_start(&self) -> bool {
        self.discovery_timeout.is_none()
    }

    /// How long a caller waits for [`Family::discover`]. A family that times its own library out
    /// gets a moment more, to say so in its own words.
    pub fn discovery_deadline(&self) -> Duration {
        self.library_timeout() + Duration::from_secs(2)
    }
}

/// The families' own sections of the node config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    amd: Option<amd::Settings>,
    custom: Option<Vec<custom::Declaration>>,
    neuron: Option<neuron::Settings>,
    nvidia: Option<nvidia::vendor::Settings>,
    tpu: Option<tpu::Settings>,
}

impl Settings {
    /// Checks the size of `custom`.
    pub fn check(&self) -> Result<(), String> {
        // Each costs every discovery a search of the bus or of `/dev`.
        const MOST_DECLARATIONS: usize = 256;
        if self.custom.as_ref().is_some_and(|all| all.len() > MOST_DECLARATIONS) {
            return Err(format!("more than {MOST_DECLARATIONS} entries"));
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Families {
    all: Vec<Arc<dyn Family>>,
    settings: Shared<Settings>,
}

impl Families {
    /// Touches nothing of the host.
    pub fn new(flags: &Flags) -> Self {
        let settings = Shared::<Settings>::default();
        let mut all: Vec<Arc<dyn Family>> = vec![
            Arc::new(amd::Amd::new(settings.clone())),
            Arc::new(nvidia::Nvidia::new(
                flags.nvidia.clone(),
                flags.library_timeout(),
                settings.clone(),
            )),
            Arc::new(gaudi::Gaudi::default()),
            Arc::new(neuron::Neuron::new(settings.clone())),
            Arc::new(tpu::Tpu::new(&flags.tpu, settings.clone())),
            Arc::new(intel_gpu::IntelGpu::default()),
            Arc::new(jetson::Jetson),
            Arc::new(npu::Npu::default()),
        ];
        all.push(Arc::new(custom::Custom::new(all.clone(), settings.clone())));
        all.push(Arc::new(cpu::Cpu));
        Self { all, settings }
    }

    /// In the order in which a claim that fits several gets them.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Family>> {
        self.all.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<dyn Family>> {
        self.iter().find(|family| family.name() == name)
    }

    pub fn of_device(&self, device: &str) -> Option<&Arc<dyn Family>> {
        self.iter().find(|family| polydra_model::is_of_family(device, family.name()))
    }

    /// Counts from the next discovery.
    pub fn configure(&self, settings: &Settings) {
        *self.settings.lock() = settings.clone();
    }
}

/// Families load vendor libraries in a second copy of the running program. A binary that discovers
/// calls this first, and exits with the result if there is one.
pub fn run_as_child() -> Option<ExitCode> {
    nvidia::run_as_child()
}
