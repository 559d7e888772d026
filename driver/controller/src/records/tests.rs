//! Which containers get a record, and what is kept meanwhile.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use polydra_kubernetes::PodReference;
use polydra_test_support::{ApiServer, Reply};
use serde_json::json;

use super::*;
use crate::pods::{ClaimOrigin, Container, Grant, Run, UsedClaim};
use crate::testing::{self, NAMESPACE};

fn hours_ago(hours: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(hours)
}

/// A new leader that is in its first list, and whose predecessor has recorded up to `until`.
async fn leader(until: Option<Timestamp>) -> Records {
    let server = ApiServer::new();
    let data = until.map(|until| json!({"recordedUntil": until.to_string()}));
    let metadata = json!({"namespace": NAMESPACE, "name": "polydra-records"});
    server.insert("configmaps", json!({"metadata": metadata, "data": data}));
    let mut records = Records::new(&testing::cluster(&server)).await;
    records.start_list();
    records
}

/// A pod whose one container started so many hours ago.
fn pod(uid: &str, hours: i64, image_id: &str, has_ended: bool) -> Rc<TrackedPod> {
    let container = Container {
        claims: vec![UsedClaim {
            claim: "claim".into(),
            request: None,
            origin: ClaimOrigin::Named,
        }],
        run: Some(Run { started: hours_ago(hours), image_id: image_id.into() }),
        ..Container::default()
    };
    let reference = PodReference { namespace: "team".into(), name: "pod".into(), uid: uid.into() };
    Rc::new(TrackedPod { reference, has_ended, containers: vec![container], ..Default::default() })
}

fn is_recorded(records: &mut Records, pod: Rc<TrackedPod>) -> bool {
    records.update(&pod);
    !std::mem::take(&mut records.work).is_empty()
}

#[tokio::test]
async fn a_new_leader_records_what_its_predecessor_cannot_have_and_nothing_twice() {
    let records = &mut leader(Some(hours_ago(5))).await;
    assert!(!is_recorded(records, pod("old", 6, "a", false)));
    assert!(is_recorded(records, pod("missed", 4, "a", true)));
    records.end_list();
    assert!(!is_recorded(records, pod("old", 0, "a", false)), "a restart");
    assert!(is_recorded(records, pod("old", 0, "b", false)), "another image");
    assert!(is_recorded(records, pod("reported-late", 6, "a", false)));
    records.start_list();
    assert!(!is_recorded(records, pod("missed", 4, "a", true)));

    let first = &mut leader(None).await;
    assert!(is_recorded(first, pod("running", 6, "a", false)));
    assert!(!is_recorded(first, pod("past", 6, "a", true)));
}

#[tokio::test]
async fn devices_are_forgotten_a_while_after_their_pod_has_ended_or_if_it_never_comes() {
    let mut records = leader(None).await;
    records.end_list();
    let mut allocation = Allocation::default();
    allocation.claim = "claim".into();
    allocation.pods = ["live", "ended", "absent"].map(String::from).into();
    records.remember(allocation);
    records.update(&pod("live", 0, "a", false));
    records.update(&pod("ended", 0, "a", true));
    let mut pruned = || {
        records.prune();
        ["live", "ended", "absent"]
            .map(|uid| Some(records.pods.get(uid)?.claims.get("claim").is_some()))
    };
    assert_eq!(pruned(), [Some(true); 3]);
    assert_eq!(pruned(), [Some(true), Some(false), None]);
}

#[tokio::test]
async fn progress_is_written_only_when_all_is_recorded_and_there_is_news() {
    let mut records = leader(Some(hours_ago(5))).await;
    records.end_list();
    let covers = async |records: &mut Records| {
        records.prune();
        while records.finish_one().await.is_some() {}
        let pod = pod("probe", 3, "a", false);
        records.progress.covers(&pod, pod.containers[0].run.as_ref().unwrap())
    };
    assert!(!covers(&mut records).await, "nothing has started");
    assert!(is_recorded(&mut records, pod("new", 4, "a", false)));
    records.fall_behind();
    assert!(!covers(&mut records).await, "the watch is down");
    records.end_list();
    assert!(covers(&mut records).await);
}

/// What the logged record of a pod whose claim is gone lists as missing, or `None` if none is
/// logged. The attempts to send its event fail with these statuses, each of which must be used.
async fn logged(pod: &TrackedPod, seen: SeenClaims, statuses: &[u16]) -> Option<Vec<String>> {
    let server = ApiServer::new();
    let mut failures = Vec::from(statuses).into_iter();
    server.hook(move |request| request.is_write().then(|| failures.next().map(Reply::error))?);
    let limited = LimitedCluster::new(&testing::cluster(&server));
    let record = publish::send(&limited, pod, 0, &seen).await;
    let writes = server.requests().into_iter().filter(|request| request.is_write());
    assert_eq!(writes.count(), statuses.len());
    record.map(|record| record.missing)
}

fn ended_pod(choices: Option<&str>) -> TrackedPod {
    let mut pod = Rc::into_inner(pod("ended", 1, "a", true)).unwrap();
    pod.containers[0].image_choices = choices.map(Into::into);
    pod
}

#[tokio::test(start_paused = true)]
async fn an_event_that_exists_is_logged_only_after_an_attempt_of_our_own() {
    let pod = ended_pod(Some("a=b"));
    assert_eq!(logged(&pod, SeenClaims::default(), &[409]).await, None);
    let missing = logged(&pod, SeenClaims::default(), &[504, 409]).await.unwrap();
    assert_eq!(missing, ["the devices of claim claim, which has been released"]);
}

#[tokio::test(start_paused = true)]
async fn a_released_claim_is_reported_only_if_something_ties_its_pod_to_us() {
    let pod = ended_pod(None);
    let other_claim = |grants: &[Grant]| {
        let seen = SeenClaims::default();
        seen.set("other", grants);
        seen
    };
    assert_eq!(logged(&pod, SeenClaims::default(), &[]).await, None);
    assert_eq!(logged(&pod, other_claim(&[]), &[]).await, None);
    assert!(logged(&pod, other_claim(&[Grant::default()]), &[400]).await.is_some());
}

#[tokio::test]
async fn a_record_that_waits_for_a_permit_is_small() {
    let (records, pod) = (leader(None).await, pod("a", 0, "a", false));
    let size = size_of_val(&publish::record(&records.limited, &pod, 0, &SeenClaims::default()));
    assert!(size <= 400, "each of a fleet's pods may have one of {size} bytes");
}
