//! The writes to sysfs that the preloaded library answers as a kernel would.

use anyhow::Result;

use crate::Tree;
use crate::tree::STATE;

/// The writes that have succeeded, in lines such as `sriov_numvfs 2`.
pub fn journal(tree: &Tree) -> Vec<String> {
    let text = tree.text(&format!("{STATE}/sysfs-journal")).unwrap_or_default();
    text.lines().map(Into::into).collect()
}

/// Makes every write of this value to a file of this name fail, in place of any earlier refusal.
pub fn refuse(tree: &Tree, file: &str, value: &str, errno: u8) -> Result<()> {
    tree.write(format!("{STATE}/sysfs-refusal"), format!("{file} {value} {errno}\n"))
}
