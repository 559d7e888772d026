//! Why a claim may not have its devices in the form in which it asks for them.

use polydra_ledger::Record;
use polydra_model::Device;
use polydra_model::vfio::Passthrough;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PassthroughRefusal {
    #[error(
        "device {0} is not offered for passthrough; see the rules under `passthrough` in the \
         node's config, and the problems in its AcceleratorNode"
    )]
    NotOffered(String),
    #[error("device {0} is bound to VFIO, so only a class for passthrough can have it")]
    BoundByAdmin(String),
    #[error("device {0} has not yet been taken back from a virtual machine")]
    Lent(String),
    #[error("a claim with a device that is passed through cannot also have {0}")]
    Mixed(&'static str),
}

/// `held` are the record's devices, apart from those of admin access.
pub fn check(record: &Record, held: &[&Device]) -> Result<(), PassthroughRefusal> {
    let is_passed = record.grants.iter().any(|grant| grant.config.passthrough);
    for grant in record.grants.iter().filter(|_| is_passed) {
        let conflicts = [
            (!grant.config.passthrough, "one that is not"),
            (grant.admin_access, "admin access"),
            (grant.config.rdma, "`rdma: true`, since a virtual machine cannot use the host's NICs"),
            (!grant.config.settings.is_empty(), "`settings`, which are for the host's driver"),
        ];
        if let Some((_, what)) = conflicts.into_iter().find(|(holds, _)| *holds) {
            return Err(PassthroughRefusal::Mixed(what));
        }
    }
    for Device { name, passthrough, .. } in held {
        match passthrough {
            Passthrough::Lent => return Err(PassthroughRefusal::Lent(name.clone())),
            Passthrough::No if is_passed => {
                return Err(PassthroughRefusal::NotOffered(name.clone()));
            }
            Passthrough::Only if !is_passed => {
                return Err(PassthroughRefusal::BoundByAdmin(name.clone()));
            }
            Passthrough::No | Passthrough::OnRequest | Passthrough::Only => {}
        }
    }
    Ok(())
}
