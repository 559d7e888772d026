//! The rules for a layout that is in the journal and not on the hardware, as after a reboot.
//!
//! Its partitions stay on offer and are made again at once, because the kubelet fails a pod whose
//! device is not listed when it starts. There are two exceptions. If a vendor's plugin may have
//! given out the device as it stands, the layout is given up, and becomes due like a new one. If
//! the partitions cannot be made, they have a fault.

use std::collections::BTreeMap;

use polydra_model::{ArrangeError, Context, is_within};

use super::shared::Shared;

/// Whether a discovery must give up the device's lost layout. `stands` says of a name whether the
/// device has that form now.
pub fn must_give_up(context: &Context, whole: &str, stands: impl Fn(&str) -> bool) -> bool {
    let held = context.held.iter().filter(|name| is_within(name, whole));
    context.is_left_to_vendor || is_held_as_it_stands(held, stands)
}

/// Whether the device is held, and only in the form that it has now. Its lost layout must then be
/// removed from the journal, and not made again.
pub fn is_held_as_it_stands<'a>(
    held: impl Iterator<Item = &'a String>,
    stands: impl Fn(&str) -> bool,
) -> bool {
    let mut held = held.peekable();
    held.peek().is_some() && held.all(|name| stands(name))
}

/// Why the last attempt to arrange each whole device failed.
#[derive(Default)]
pub struct Failures(Shared<BTreeMap<String, String>>);

impl Failures {
    /// Returns whether the outcome differs from the last, which calls for a new discovery.
    pub fn record<T>(&self, whole: &str, outcome: &Result<T, ArrangeError>) -> bool {
        let (mut failures, cause) =
            (self.0.lock(), outcome.as_ref().err().map(ToString::to_string));
        let last = failures.remove(whole);
        failures.extend(cause.clone().map(|cause| (whole.into(), cause)));
        last != cause
    }

    /// The fault of this device's lost partitions.
    pub fn fault(&self, whole: &str) -> Option<String> {
        self.0.lock().get(whole).map(|cause| format!("it cannot be made again: {cause}"))
    }
}
