//! The two ways of sharing that several families have in common.

use std::collections::BTreeMap;

use polydra_model::{Device, Share, Sharing, Unsupported};

/// For devices that admit one process at a time. The text says so to whoever tries to share one.
pub struct Exclusive(pub &'static str);

impl Sharing for Exclusive {
    fn refuse_sharing(&self, _: &Device) -> Option<Unsupported> {
        Some(Unsupported::new(self.0))
    }
}

/// For a GPU whose driver has no limit on memory: asks JAX and TensorFlow to limit themselves.
pub struct FrameworkLimits;

impl Sharing for FrameworkLimits {
    /// PyTorch gets no limit, because a version that does not know an allocator option stops on
    /// it. JAX gets the older name of its variable, which every version reads.
    fn share_env(&self, _: &Device, share: &Share) -> BTreeMap<String, String> {
        if share.amount >= share.total {
            return BTreeMap::new();
        }
        let fraction = ((share.fraction() * 1e4).floor() / 1e4).max(1e-4).to_string();
        // Without the last two variables, each framework takes all that it may when it starts.
        let env = [
            ("XLA_PYTHON_CLIENT_MEM_FRACTION", fraction.as_str()),
            ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
            ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
        ];
        env.map(|(name, value)| (name.into(), value.into())).into()
    }
}
