//! The simulated GPUs, and the names that the agent gives them.

use polydra_sim::nvidia::Gpu;

pub const BUS: u8 = 0x18;
pub const GPU: &str = "nvidia-0000-18-00-0";
pub const SECOND_BUS: u8 = 0x2a;
pub const SECOND_GPU: &str = "nvidia-0000-2a-00-0";
pub const ON_DEMAND: &str = "partitions: [{onDemand: true}]";

pub fn h100() -> Gpu {
    Gpu::h100(BUS, 0)
}

/// The name of the first GPU's MIG partition with this profile, from this memory slice on.
pub fn part(profile: &str, start: u32) -> String {
    format!("{GPU}--{}-at{start}", profile.replace(['.', '+'], "-"))
}
