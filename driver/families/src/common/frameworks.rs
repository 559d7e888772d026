//! The frameworks' own limits on a GPU's memory, for a vendor that has none.

use std::collections::BTreeMap;

use polydra_model::Share;

/// PyTorch gets none, since a version that does not know an allocator option stops on it. JAX gets
/// its older name, which every version reads.
pub fn share_env(share: &Share) -> BTreeMap<String, String> {
    if share.amount >= share.total {
        return BTreeMap::new();
    }
    let fraction = ((share.fraction() * 1e4).floor() / 1e4).max(1e-4).to_string();
    // Without the last two, each takes all that it may at its start.
    let env = [
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", fraction.as_str()),
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
        ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    ];
    env.map(|(name, value)| (name.into(), value.into())).into()
}
