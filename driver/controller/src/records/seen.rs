//! The allocations that the watch of claims has shown for one pod.

use std::cell::RefCell;

use crate::pods::Grant;

/// What each of a pod's claims was last seen to have. The watch updates it while the pod's records
/// are being written. It is a list, since a map of one entry would take ten times the memory.
#[derive(Default)]
pub struct SeenClaims(RefCell<Vec<SeenClaim>>);

struct SeenClaim {
    name: String,
    grants: Vec<Grant>,
}

impl SeenClaims {
    pub fn set(&self, name: &str, grants: &[Grant]) {
        let mut claims = self.0.borrow_mut();
        claims.retain(|claim| claim.name != name);
        claims.reserve_exact(1);
        claims.push(SeenClaim { name: name.to_owned(), grants: grants.to_vec() });
    }

    /// Our devices of a claim, or `None` if the claim was never seen reserved for the pod.
    pub fn get(&self, name: &str) -> Option<Vec<Grant>> {
        self.0.borrow().iter().find(|claim| claim.name == name).map(|claim| claim.grants.clone())
    }

    /// Whether any of the claims had a device of our driver.
    pub fn has_our_devices(&self) -> bool {
        self.0.borrow().iter().any(|claim| !claim.grants.is_empty())
    }
}
