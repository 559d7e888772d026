//! Whether an allocated device lets the scheduler bind a pod.

use super::claim::{AllocatedDevice, ClaimStatus, DeviceCondition};

/// How a device's binding conditions stand. A text is its driver's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding<'a> {
    /// They are all true, or the device has none.
    Allowed,
    /// The scheduler waits. `None` if the driver has said nothing yet.
    Pending(Option<&'a str>),
    /// The scheduler will allocate the claim anew.
    Failed(&'a str),
}

impl<Data, Parameters> ClaimStatus<Data, Parameters> {
    /// Judges one result of the allocation as the scheduler does.
    pub fn binding_of(&self, result: &AllocatedDevice) -> Binding<'_> {
        let conditions = self.of_device(result).map_or(&[][..], |status| &status.conditions);
        let find = |name: &String| conditions.iter().find(|condition| condition.r#type == *name);
        let is_true = |condition: &&DeviceCondition| condition.status == "True";
        let mut failures = result.binding_failure_conditions.iter().filter_map(find);
        if let Some(failure) = failures.find(is_true) {
            return Binding::Failed(&failure.message);
        }
        let mut wanted = result.binding_conditions.iter().map(find);
        match wanted.find(|condition| !condition.as_ref().is_some_and(is_true)) {
            Some(unmet) => Binding::Pending(unmet.map(|condition| condition.message.as_str())),
            None => Binding::Allowed,
        }
    }
}
