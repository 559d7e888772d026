//! The fixed vocabularies of attributes and taints.

use serde::{Deserialize, Serialize};

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $(#[serde(rename = $word)] $variant),+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }
    };
}

words!(Kind {
    Gpu = "gpu",
    Igpu = "igpu",
    Tpu = "tpu",
    Asic = "asic",
    Npu = "npu",
    Fpga = "fpga",
    Cpu = "cpu",
});

words!(
    /// A number format that the matrix units accelerate.
    Precision {
        Fp64 = "fp64",
        Tf32 = "tf32",
        Fp16 = "fp16",
        Bf16 = "bf16",
        Fp8 = "fp8",
        Fp8Fnuz = "fp8fnuz",
        Fp6 = "fp6",
        Fp4 = "fp4",
        Int8 = "int8",
        Int4 = "int4",
    }
);

words!(Interconnect {
    NvLink = "nvlink",
    Xgmi = "xgmi",
    XeLink = "xelink",
    Roce = "roce",
    Ici = "ici",
    NeuronLink = "neuronlink",
    Pcie = "pcie",
    None = "none",
});

words!(
    /// Why a device is out of service. It is the value of its taint.
    Reason {
        Unusable = "unusable",
        Lost = "lost",
        Memory = "memory",
        Link = "link",
        NeedsReset = "needs-reset",
        Hardware = "hardware",
    }
);
