//! The parameters of the kernel module, as procfs lists them.

use anyhow::Result;

use crate::Tree;

/// Some of the module's parameters, with their defaults. It prints a string in quotes.
const DEFAULTS: [(&str, &str); 9] = [
    ("ModifyDeviceFiles", "1"),
    ("DeviceFileUID", "0"),
    ("DeviceFileGID", "0"),
    ("DeviceFileMode", "438"),
    ("InitializeSystemMemoryAllocations", "1"),
    ("ImexChannelCount", "2048"),
    ("RegistryDwords", "\"\""),
    ("RegistryDwordsPerDevice", "\"\""),
    ("RmMsg", "\"\""),
];

/// Makes it as if the module was loaded with these parameters, and the defaults of all others.
pub fn set_parameters(tree: &Tree, given: &[(&str, &str)]) -> Result<()> {
    let line = |default: &(&str, &str)| {
        let (name, value) = given.iter().find(|(name, _)| *name == default.0).unwrap_or(default);
        format!("{name}: {value}\n")
    };
    tree.write("proc/driver/nvidia/params", String::from_iter(DEFAULTS.iter().map(line)))
}
