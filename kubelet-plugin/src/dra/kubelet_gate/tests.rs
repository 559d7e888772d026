use std::sync::{Arc, Mutex};

use anyhow::anyhow;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::net::UnixListener;
use tokio::task::JoinHandle;

use super::*;

/// How long a scripted kubelet takes to answer.
const LATENCY: Duration = Duration::from_secs(5);

/// The task that follows the gate, beside a kubelet whose answers the test sets.
struct Fixture {
    dir: tempfile::TempDir,
    node: watch::Sender<NodeFacts>,
    metric: Arc<Mutex<Result<Option<bool>, &'static str>>>,
    questions: Arc<Mutex<usize>>,
    kubelet: Option<JoinHandle<()>>,
    starts: u64,
}

impl Fixture {
    fn new(version: &str, metric: Result<Option<bool>, &'static str>) -> Self {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        });
        let node: Node = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
        let facts = NodeFacts { kubelet_version: version.into(), ..node.into() };
        let mut fixture = Self {
            dir: tempfile::tempdir().unwrap(),
            node: watch::Sender::new(facts),
            metric: Arc::new(Mutex::new(metric)),
            questions: Arc::default(),
            kubelet: None,
            starts: 0,
        };
        fixture.start_kubelet(metric);
        let (metric, questions) = (fixture.metric.clone(), fixture.questions.clone());
        tokio::spawn(keep_current(fixture.socket(), fixture.node.clone(), move |_| {
            *questions.lock().unwrap() += 1;
            let answer = *metric.lock().unwrap();
            async move {
                sleep(LATENCY).await;
                answer.map_err(|error| anyhow!(error))
            }
        }));
        fixture
    }

    fn socket(&self) -> PathBuf {
        self.dir.path().join("kubelet.sock")
    }

    fn start_kubelet(&mut self, metric: Result<Option<bool>, &'static str>) {
        *self.metric.lock().unwrap() = metric;
        // The clock is paused, so only a new inode tells this socket from the last.
        self.starts += 1;
        drop(std::fs::rename(self.socket(), self.dir.path().join(self.starts.to_string())));
        let listener = UnixListener::bind(self.socket()).unwrap();
        let accept = async move { while listener.accept().await.is_ok() {} };
        self.kubelet = Some(tokio::spawn(accept));
    }

    async fn gate_after(&self, seconds: u64) -> KubeletGate {
        sleep(Duration::from_secs(seconds)).await;
        self.node.borrow().extended_resource_gate.clone()
    }
}

#[tokio::test(start_paused = true)]
async fn the_kubelets_answer_counts_and_not_its_releases_default() {
    for (version, metric, expected) in [
        ("v1.36.3", Some(false), KubeletGate::Off),
        ("v1.34.3", Some(true), KubeletGate::On),
        ("v1.33.4", None, KubeletGate::Off),
        ("v1.41.0", None, KubeletGate::On),
        ("v1.36.3", None, KubeletGate::Unknown("its metrics do not list the gate".into())),
    ] {
        assert_eq!(Fixture::new(version, Ok(metric)).gate_after(10).await, expected, "{version}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_lasts_exactly_as_long_as_its_kubelet() {
    let mut fixture = Fixture::new("v1.36.3", Ok(Some(true)));
    assert_eq!(fixture.gate_after(60).await, KubeletGate::On);
    assert_eq!(*fixture.questions.lock().unwrap(), 1);

    fixture.kubelet.take().unwrap().abort();
    assert!(fixture.gate_after(2).await.obstacle().unwrap().contains("no kubelet listens"));
    fixture.start_kubelet(Ok(Some(true)));
    assert_eq!(fixture.gate_after(10).await, KubeletGate::On);

    // This restart falls between two polls.
    fixture.start_kubelet(Ok(Some(false)));
    assert!(matches!(fixture.gate_after(2).await, KubeletGate::Unknown(_)));
    assert_eq!(fixture.gate_after(10).await, KubeletGate::Off);
}

#[tokio::test(start_paused = true)]
async fn the_late_answer_of_a_replaced_kubelet_is_dropped() {
    let mut fixture = Fixture::new("v1.36.3", Ok(Some(true)));
    assert_eq!(fixture.gate_after(1).await, KubeletGate::NotAsked);
    fixture.start_kubelet(Ok(Some(false)));
    for _ in 0..12 {
        assert_ne!(fixture.gate_after(1).await, KubeletGate::On);
    }
    assert_eq!(fixture.gate_after(0).await, KubeletGate::Off);
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_refuses_is_unknown_and_is_asked_again() {
    let fixture = Fixture::new("v1.37.0", Err("403 Forbidden"));
    assert!(fixture.gate_after(10).await.obstacle().unwrap().ends_with("403 Forbidden"));
    *fixture.metric.lock().unwrap() = Ok(Some(true));
    assert_eq!(fixture.gate_after(40).await, KubeletGate::On);
}

#[tokio::test]
async fn only_this_gates_line_is_read() {
    let line = |name, value| {
        format!("kubernetes_feature_enabled{{name=\"{name}\",stage=\"BETA\"}} {value}\n")
    };
    let other = line("DRAExtendedResourceCapacity", 1);
    for (value, expected) in [(0, false), (1, true)] {
        let metrics = other.clone() + &line("DRAExtendedResource", value);
        assert_eq!(find_gate(metrics.as_bytes()).await.unwrap(), Some(expected));
    }
    assert_eq!(find_gate(other.as_bytes()).await.unwrap(), None);
}
