//! Feature gates of the control plane.

use super::*;

/// Turns them on until the result is dropped. Bind it before the test's own case.
pub fn with_gates(gates: &str) -> Case {
    let case = Case::new();
    case.finally(|| drop(cluster(&["gates"])));
    cluster(&["gates", gates]);
    case
}
