//! Waits for the cluster to come to a state.

use std::fmt::Debug;
use std::time::Duration;

use polydra_test_support::Wait;

/// Each look starts kubectl, so a long wait looks less often and leaves the cores to the clusters.
const FOR_CLUSTER: Wait = Wait::up_to(Duration::from_secs(180))
    .every(Duration::from_millis(400))
    .slowing_to(Duration::from_secs(2));

/// Waits until what `look` sees is accepted, and returns it.
#[track_caller]
pub fn wait_for<T: Debug>(what: &str, look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    FOR_CLUSTER.for_value(what, look, accept)
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    FOR_CLUSTER.until(what, holds);
}

/// Waits until `look` sees this value. Use it in place of `assert_eq!` for whatever the cluster
/// writes in its own time: a status, an event, a metric, a slice or a label.
#[track_caller]
pub fn await_eq<T, E>(look: impl FnMut() -> T, expected: E)
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    wait_for(&format!("{expected:#?}"), look, |seen| *seen == expected);
}

/// Waits until the text that `look` sees has this part, and returns the text.
#[track_caller]
pub fn await_contains(look: impl FnMut() -> String, part: &str) -> String {
    wait_for(&format!("{part:?}"), look, |text| text.contains(part))
}
