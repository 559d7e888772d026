//! The versions and feature gates of the control plane and the kubelets.

use std::sync::LazyLock;

use super::*;

/// The API server's minor version, such as 34.
pub static MINOR: LazyLock<u32> = LazyLock::new(|| {
    let version: Value = serde_json::from_str(&kubectl(&["get", "--raw", "/version"])).unwrap();
    text(&version["minor"]).parse().unwrap()
});

/// Sets the control plane's gates until the result is dropped. Bind it before the test's own
/// case, so that it is dropped after that.
pub fn with_gates(gates: &str) -> Case {
    let case = Case::new();
    case.finally(|| drop(cluster(&["gates"])));
    cluster(&["gates", gates]);
    case
}

impl Case {
    /// Restarts one kubelet with these gates as well, for the length of the test.
    pub fn with_kubelet_gates(&self, node: Node, gates: &str) {
        self.with_kubelet(node, &["--gates", gates]);
    }

    /// Gives a node the kubelet of another release, with that release's default gates, for the
    /// length of the test.
    pub fn with_kubelet_version(&self, node: Node, version: &str) {
        self.with_kubelet(node, &["--version", version]);
    }

    fn with_kubelet(&self, node: Node, flags: &[&str]) {
        self.finally(move || node.replace_kubelet(&[]));
        node.replace_kubelet(flags);
    }
}
