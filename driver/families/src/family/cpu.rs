//! The host's processor as one device, so that a claim can fall back on it. A claim reserves no
//! cores: the pod's own requests do that.

use polydra_model::Precision::{self, *};
use polydra_model::host::fact;
use polydra_model::{
    Context, Device, Discovery, Edits, Family, FamilyInfo, Host, HostError, Kind, Memory,
};

use crate::catalog::Catalog;
use crate::common::listing;

pub const NAME: &str = "cpu";

/// The processors' vendors get no DeviceClass.
pub const CATALOG: Catalog = Catalog { runtimes: &[NAME], ..Catalog::new(NAME) };

/// Processor flags, each with the architecture that it stands for. The first flag that the
/// processor has decides.
const ARCHITECTURES: &[(&str, &str)] = &[
    ("amx_tile", "amx"),
    ("avx512f", "avx512"),
    ("avx2", "avx2"),
    ("sve2", "sve2"),
    ("sve", "sve"),
    ("asimd", "neon"),
];
const PRECISIONS: &[(Precision, &[&str])] = &[
    (Fp16, &["amx_fp16", "avx512_fp16", "asimdhp", "sve"]),
    (Bf16, &["amx_bf16", "avx512_bf16", "bf16", "svebf16"]),
    (Int8, &["amx_int8", "avx512_vnni", "avx_vnni", "i8mm", "svei8mm", "asimddp"]),
];
const VENDORS: &[(&str, &str)] = &[
    ("GenuineIntel", "intel"),
    ("AuthenticAMD", "amd"),
    ("0x41", "arm"),
    ("0x4e", "nvidia"),
    ("0xc0", "ampere"),
];

pub struct Cpu;

impl Family for Cpu {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, _: &Context) -> Discovery {
        let Some(info) = fact(&host.path("/proc/cpuinfo")) else {
            return Discovery::failed("cannot read /proc/cpuinfo");
        };
        let value = |keys: &[&str]| {
            let mut fields = info.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(key, _)| keys.contains(&key.trim())).map_or("", |(_, value)| value.trim())
        };
        let flags: Vec<_> = value(&["flags", "Features"]).split(' ').collect();
        let maker = value(&["vendor_id", "CPU implementer"]);
        let word = |entry: Option<&(&str, &str)>| entry.map_or("", |(_, word)| word).to_owned();
        let precisions =
            PRECISIONS.iter().filter(|(_, any)| any.iter().any(|flag| flags.contains(flag)));
        let mut device = Device {
            vendor: word(VENDORS.iter().find(|(id, _)| *id == maker)),
            kind: Kind::Cpu,
            product: value(&["model name"]).into(),
            architecture: word(ARCHITECTURES.iter().find(|(flag, _)| flags.contains(flag))),
            runtime: NAME.into(),
            memory: Memory::from_host(host.memory_bytes()),
            precisions: precisions.map(|(precision, _)| *precision).collect(),
            shared: true,
            firmware: value(&["microcode"]).into(),
            ..Device::new(NAME, "host")
        };
        device.listing = listing::of_polydra(NAME, &device);
        Discovery { devices: vec![device], ..Discovery::default() }
    }

    fn device_edits(&self, _: &Host, _: &Device) -> Result<Edits, HostError> {
        Ok(Edits::default())
    }

    fn info(&self) -> FamilyInfo {
        FamilyInfo { is_on_by_default: false, ..FamilyInfo::default() }
    }
}
