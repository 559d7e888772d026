//! The fixed sets of values that attributes and taints take.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use strum::{IntoStaticStr, VariantNames};

use crate::generated::INTERCONNECTS;

/// The sort of accelerator that a device is. It is the value of the attribute `kind`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// A GPU with memory of its own.
    Gpu,
    /// An integrated GPU, which uses the host's memory.
    Igpu,
    /// A tensor processing unit.
    Tpu,
    /// Any other chip that is built for training or inference in a data centre.
    Asic,
    /// A small neural processor, such as one inside a CPU.
    Npu,
    /// A field-programmable gate array.
    Fpga,
    /// The host's processor.
    Cpu,
}

impl Kind {
    /// Every value, as attributes spell it.
    pub const NAMES: &[&str] = Self::VARIANTS;

    /// The value as attributes spell it.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A number format that a device's matrix units accelerate.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    /// IEEE double precision.
    Fp64,
    /// TensorFloat-32, with 8 bits of exponent and 10 of mantissa.
    Tf32,
    /// IEEE half precision.
    Fp16,
    /// bfloat16, with 8 bits of exponent and 7 of mantissa.
    Bf16,
    /// The Open Compute Project's 8-bit floating point.
    Fp8,
    /// The 8-bit floating point that has no infinity or negative zero. Its bits differ from `Fp8`.
    Fp8Fnuz,
    /// 6-bit floating point.
    Fp6,
    /// 4-bit floating point.
    Fp4,
    /// 8-bit integers.
    Int8,
    /// 4-bit integers.
    Int4,
}

impl Precision {
    /// Every value, as attributes spell it.
    pub const NAMES: &[&str] = Self::VARIANTS;

    /// The value as attributes spell it.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// How a device reaches its peers. It is the value of the attribute `interconnect`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interconnect {
    /// A vendor's direct link between devices, by the name that its family has registered.
    Link(&'static str),
    /// The PCIe bus alone.
    Pcie,
    /// No bus at all, as for a device inside the processor.
    None,
}

impl Interconnect {
    /// Every value, as attributes spell it: the families' links, then `pcie` and `none`.
    pub const NAMES: &[&str] = INTERCONNECTS;

    /// The value as attributes spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Link(name) => name,
            Self::Pcie => "pcie",
            Self::None => "none",
        }
    }
}

impl Serialize for Interconnect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Interconnect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let links = Self::NAMES.iter().copied().map(Self::Link);
        let mut all = [Self::Pcie, Self::None].into_iter().chain(links);
        all.find(|interconnect| interconnect.as_str() == name)
            .ok_or_else(|| de::Error::unknown_variant(&name, Self::NAMES))
    }
}

/// Why a device is out of service. It is the value of the device's taint.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    /// No container can use the device, for example because a device node is missing.
    Unusable,
    /// The device has left the bus, or no longer answers.
    Lost,
    /// Its memory has an uncorrectable error.
    Memory,
    /// A link to its peers has failed.
    Link,
    /// It works again only after a reset.
    NeedsReset,
    /// Its driver reports any other fault.
    Hardware,
}

impl Reason {
    /// Every value, as taints spell it.
    pub const NAMES: &[&str] = Self::VARIANTS;

    /// The value as taints spell it.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;

    fn assert_one_spelling<T: Serialize + DeserializeOwned>(
        names: &[&str],
        as_str: fn(T) -> &'static str,
    ) {
        for name in names {
            let value: T = serde_json::from_value(json!(name)).unwrap();
            assert_eq!(json!(value), json!(name));
            assert_eq!(as_str(value), *name);
        }
        assert!(serde_json::from_value::<T>(json!("other")).is_err());
    }

    #[test]
    fn files_and_attributes_spell_each_value_alike() {
        assert_one_spelling(Kind::NAMES, Kind::as_str);
        assert_one_spelling(Precision::NAMES, Precision::as_str);
        assert_one_spelling(Interconnect::NAMES, Interconnect::as_str);
        assert_one_spelling(Reason::NAMES, Reason::as_str);
        assert_eq!(
            [Precision::Fp8Fnuz.as_str(), Reason::NeedsReset.as_str()],
            ["fp8fnuz", "needs-reset"]
        );
    }
}
