//! The label that lets a confined container read a file of the host. The runtime relabels volumes,
//! but not the mounts of a CDI spec.

use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

const ATTRIBUTE: &str = "security.selinux";
/// This label has no category, so a container of any level may read the file. That is safe, since
/// only the holder's containers have the file mounted.
const SHARED: &[u8] = b"system_u:object_r:container_file_t:s0\0";

/// Relabels the file if it has an SELinux label.
pub fn share_with_containers(path: &Path) -> io::Result<()> {
    let has_label = getxattr(path, ATTRIBUTE, &mut [0_u8; 0]);
    match has_label.and_then(|_| setxattr(path, ATTRIBUTE, SHARED, XattrFlags::REPLACE)) {
        // The host has no SELinux, or it has a policy without that type, as Bottlerocket does.
        Ok(()) | Err(Errno::NODATA | Errno::NOTSUP | Errno::INVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn label(path: &Path) -> Option<Vec<u8>> {
        let mut label = [0; 256];
        let length = getxattr(path, ATTRIBUTE, &mut label).ok()?;
        Some(label[..length].to_vec())
    }

    #[test]
    fn only_a_file_that_has_a_label_gets_the_containers() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let had_label = label(file.path()).is_some();
        share_with_containers(file.path()).unwrap();
        assert_eq!(label(file.path()).is_some(), had_label);

        let of_host = b"system_u:object_r:var_run_t:s0\0";
        if let Err(error) = setxattr(file.path(), ATTRIBUTE, of_host, XattrFlags::empty()) {
            writeln!(io::stderr(), "skipped: cannot label a file: {error}").unwrap();
            return;
        }
        share_with_containers(file.path()).unwrap();
        assert_eq!(label(file.path()).unwrap(), b"system_u:object_r:container_file_t:s0\0");
    }
}
