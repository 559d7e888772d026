//! The accelerator families. Each is one module behind [`Family`], registered in [`all`].

mod amd;
mod model_name;
mod nvidia;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use polydra_model::Family;

/// The families' own flags, for a binary to flatten into its command line.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Seconds after which a family's discovery counts as hung [default: 60]
    #[arg(long, env = "POLYDRA_DISCOVERY_TIMEOUT", value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
    discovery_timeout: Option<u64>,

    #[command(flatten)]
    nvidia: nvidia::Flags,
}

impl Settings {
    /// Long by default: a vendor library can take many seconds to wake eight idle GPUs.
    fn library_timeout(&self) -> Duration {
        Duration::from_secs(self.discovery_timeout.unwrap_or(60))
    }

    /// How long a caller waits for [`Family::discover`]. A family that times its own library out
    /// gets a moment more, to say so in its own words.
    pub fn discovery_deadline(&self) -> Duration {
        self.library_timeout() + Duration::from_secs(2)
    }
}

pub fn all(settings: &Settings) -> Vec<Arc<dyn Family>> {
    vec![
        Arc::new(amd::Amd),
        Arc::new(nvidia::Nvidia::new(settings.nvidia.clone(), settings.library_timeout())),
    ]
}

/// Families load vendor libraries in a second copy of the running program. A binary that discovers
/// calls this first, and exits with the result if there is one.
pub fn run_as_child() -> Option<ExitCode> {
    nvidia::run_as_child()
}
