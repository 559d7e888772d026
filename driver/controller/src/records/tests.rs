//! Which containers get a record, and what is kept meanwhile.

use std::convert::Infallible;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::sync::watch;

use super::*;
use crate::pods::{Container, Run, Source, Use};

fn hours_ago(hours: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(hours)
}

/// A new leader, in its first list, with this in its ConfigMap.
async fn leader(until: Option<Timestamp>) -> Records {
    let data = until.map(|until| json!({"recordedUntil": until.to_string()}));
    let body = json!({"metadata": {}, "data": data}).to_string();
    let server = tower::service_fn(move |_| {
        let body = kube::client::Body::from(body.clone().into_bytes());
        std::future::ready(Ok::<_, Infallible>(http::Response::new(body)))
    });
    let cluster = Cluster {
        client: kube::Client::new(server, "polydra"),
        version: "v1",
        classes: watch::channel(None).1,
        fleet: watch::Sender::default(),
    };
    let mut records = Records::new(&cluster).await;
    records.start_list();
    records
}

fn pod(uid: &str, hours: i64, image_id: &str, has_ended: bool) -> Rc<Pod> {
    let container = Container {
        uses: vec![Use { claim: "claim".into(), request: None, source: Source::Named }],
        run: Some(Run { started: hours_ago(hours), image_id: image_id.into() }),
        ..Container::default()
    };
    Rc::new(Pod { uid: uid.into(), has_ended, containers: vec![container], ..Pod::default() })
}

fn is_recorded(records: &mut Records, pod: Rc<Pod>) -> bool {
    records.see(&pod);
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
    allocation.pods = ["live", "ended", "absent"].map(String::from).into();
    records.remember(allocation);
    records.see(&pod("live", 0, "a", false));
    records.see(&pod("ended", 0, "a", true));
    let mut tidied = || {
        records.tidy();
        ["live", "ended", "absent"]
            .map(|uid| Some(records.pods.get(uid)?.remembered.borrow().len()))
    };
    assert_eq!(tidied(), [Some(1); 3]);
    assert_eq!(tidied(), [Some(1), Some(0), None]);
}

#[tokio::test]
async fn progress_is_written_only_when_all_is_recorded_and_there_is_news() {
    let mut records = leader(Some(hours_ago(5))).await;
    records.end_list();
    let covers = async |records: &mut Records| {
        records.tidy();
        while futures::StreamExt::next(&mut records.work).await.is_some() {}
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

/// What is logged for a pod whose claim is gone, if its event gets these answers, all of them.
async fn logged(pod: &Pod, remembered: Remembered, answers: &[u16]) -> Option<Vec<String>> {
    let (answer, left) = std::sync::mpsc::channel();
    answers.iter().for_each(|code| answer.send(*code).unwrap());
    let left = std::sync::Arc::new(std::sync::Mutex::new(left));
    let queue = left.clone();
    let server = tower::service_fn(move |request: http::Request<_>| {
        let is_event = request.method() == http::Method::POST;
        let code = if is_event { queue.lock().unwrap().try_recv().unwrap_or(400) } else { 404 };
        let reason = if is_event { "" } else { "NotFound" };
        let body = json!({"status": "Failure", "code": code, "reason": reason}).to_string();
        let body = kube::client::Body::from(body.into_bytes());
        std::future::ready(http::Response::builder().status(code).body(body))
    });
    let cluster = Cluster {
        client: kube::Client::new(server, "polydra"),
        version: "v1",
        classes: watch::channel(None).1,
        fleet: watch::Sender::default(),
    };
    let record = publish::send(&cluster, &Semaphore::new(1), pod, 0, &remembered).await;
    assert!(left.lock().unwrap().try_recv().is_err());
    record.map(|record| record.missing)
}

fn ended_pod(choices: Option<&str>) -> Pod {
    let mut pod = Rc::into_inner(pod("ended", 1, "a", true)).unwrap();
    pod.namespace = "team".into();
    pod.containers[0].choices = choices.map(Into::into);
    pod
}

#[tokio::test(start_paused = true)]
async fn an_event_that_exists_is_logged_only_after_an_attempt_of_our_own() {
    let pod = ended_pod(Some("a=b"));
    assert_eq!(logged(&pod, Remembered::default(), &[409]).await, None);
    let missing = logged(&pod, Remembered::default(), &[504, 409]).await.unwrap();
    assert_eq!(missing, ["the devices of claim claim, which has been released"]);
}

#[tokio::test(start_paused = true)]
async fn a_released_claim_is_reported_only_if_something_ties_its_pod_to_us() {
    let pod = ended_pod(None);
    let other_claim = |grants| Remembered::new(vec![("other".into(), grants)]);
    assert_eq!(logged(&pod, Remembered::default(), &[]).await, None);
    assert_eq!(logged(&pod, other_claim(Vec::new()), &[]).await, None);
    assert!(logged(&pod, other_claim(vec![Grant::default()]), &[400]).await.is_some());
}

#[tokio::test]
async fn a_record_that_waits_its_turn_is_small() {
    let (records, pod) = (leader(None).await, pod("a", 0, "a", false));
    let (cluster, turns) = &*records.shared;
    let size = size_of_val(&publish::record(cluster, turns, &pod, 0, &Remembered::default()));
    assert!(size <= 400, "each of a fleet's pods may have one of {size} bytes");
}
