//! Taking over from a vendor's plugin that Helm has installed, and goes on upgrading.

use std::fs;

use tempfile::TempDir;

use crate::harness::vendor::{self, Plugin};
use crate::harness::*;

/// A chart around the stand-in plugin. Like NVIDIA's, it takes its affinity from a value.
struct Chart<'a> {
    case: &'a Case,
    dir: TempDir,
}

impl Chart<'_> {
    fn write(&self, daemon_set: &Value) {
        let mut daemon_set = daemon_set.clone();
        daemon_set["metadata"]["annotations"] = json!({"revision": "r{{ .Release.Revision }}"});
        let affinity =
            r#" {{ with .Values.affinity }}"affinity": {{ toJson . }},{{ end }}"containers":"#;
        let template = daemon_set.to_string().replace(r#""containers":"#, affinity);
        let path = self.dir.path();
        fs::create_dir(path.join("templates")).unwrap();
        fs::write(path.join("templates/plugin.yaml"), template).unwrap();
        fs::write(path.join("Chart.yaml"), "{apiVersion: v2, name: plugin, version: 1.0.0}")
            .unwrap();
    }

    #[track_caller]
    fn upgrade(&self, values: &str) {
        let (chart, namespace) = (self.dir.path().to_str().unwrap(), &self.case.namespace);
        let args = ["helm", "upgrade", "--install", "plugin", chart, "-n", namespace, "--values=-"];
        try_cluster(&args, values).unwrap();
    }

    fn daemon_set(&self) -> Value {
        self.case.get(&format!("daemonset/{}", vendor::NAME))
    }

    /// A changed template is the only way for an upgrade to bring the plugin back.
    #[track_caller]
    fn assert_that_an_upgrade_keeps_the_plugin_off(&self, values: &str) {
        let before = self.daemon_set();
        self.upgrade(values);
        let after = self.daemon_set();
        let revision = |set: &Value| text(&set["metadata"]["annotations"]["revision"]);
        assert_ne!(revision(&after), revision(&before), "Helm has applied the DaemonSet");
        assert_eq!(after["spec"], before["spec"]);
        wait_until("the plugin to be off the node", || vendor::pods(self.case).is_empty());
        NVIDIA.await_family("Served");
    }
}

#[test]
fn an_upgrade_of_the_vendors_chart_neither_conflicts_nor_brings_its_plugin_back() {
    let case = Case::new();
    let chart = Chart { case: &case, dir: TempDir::new_in(state_dir()).unwrap() };
    Plugin::default().install_with(&case, |daemon_set| {
        chart.write(daemon_set);
        chart.upgrade("{}");
    });
    assert_contains(&guide_step("takeover", NVIDIA), "and so keeps our rule");
    chart.assert_that_an_upgrade_keeps_the_plugin_off("{}");
    guide_step("hand-back", NVIDIA);

    let term = json!({
        "matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}],
    });
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    chart.upgrade(&json!({"affinity": {"nodeAffinity": required}}).to_string());
    let before = chart.daemon_set();
    let plan = try_guide_step("takeover", NVIDIA).unwrap_err();
    assert_contains(
        &plan,
        &format!("Helm release {}/plugin owns the node affinity", case.namespace),
    );
    assert_eq!(chart.daemon_set()["spec"], before["spec"]);

    let values = plan.split("\n\n").find(|block| block.starts_with("affinity:")).unwrap();
    chart.upgrade(values);
    case.kubectl(&["rollout", "status", "daemonset", vendor::NAME, "--timeout=2m"]);
    vendor::await_pod(&case);
    guide_step("takeover", NVIDIA);
    chart.assert_that_an_upgrade_keeps_the_plugin_off(values);
    case.run_old("after", GPU, 1);
    assert!(case.is_ours("after"));
}
