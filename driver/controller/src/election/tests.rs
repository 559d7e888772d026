use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use http::{Method, Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

use super::*;

type Stored = Arc<Mutex<Option<Value>>>;

/// An instance, and the switch that makes the API server stop answering it.
fn instance(identity: &str, stored: &Stored) -> (Election, Arc<AtomicBool>) {
    let (stored, cut_off) = (stored.clone(), Arc::<AtomicBool>::default());
    let switch = cut_off.clone();
    let server = tower::service_fn(move |request: Request<Body>| {
        let (stored, cut_off) = (stored.clone(), cut_off.load(Ordering::Relaxed));
        async move {
            if cut_off {
                std::future::pending::<()>().await;
            }
            let is_read = request.method() == Method::GET;
            let body = request.into_body().collect_bytes().await.unwrap();
            let (code, answer) = answer(&mut stored.lock().unwrap(), is_read, &body);
            let response = Response::builder().status(code);
            Ok::<_, Infallible>(response.body(Body::from(answer.to_string().into_bytes())).unwrap())
        }
    });
    (Election::new(Client::new(server, "polydra"), identity.into()), switch)
}

fn answer(stored: &mut Option<Value>, is_read: bool, body: &[u8]) -> (u16, Value) {
    let failure =
        |code, reason| (code, json!({"status": "Failure", "code": code, "reason": reason}));
    if is_read {
        return stored.clone().map_or(failure(404, "NotFound"), |lease| (200, lease));
    }
    let mut lease: Value = serde_json::from_slice(body).unwrap();
    let version = |lease: &Value| lease["metadata"]["resourceVersion"].as_str().map(str::to_owned);
    if version(&lease) != stored.as_ref().and_then(version) {
        return failure(409, "Conflict");
    }
    lease["metadata"]["resourceVersion"] = (version(&lease).unwrap_or_default() + "1").into();
    (200, stored.insert(lease).clone())
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_while_the_leader_renews_and_follows_at_once_when_it_resigns() {
    let stored = Stored::default();
    let ((mut first, _), (mut second, _)) = (instance("a", &stored), instance("b", &stored));
    first.win().await;
    tokio::select! {
        () = first.hold() => panic!("the leader gave up"),
        () = second.win() => panic!("two lead"),
        () = sleep(Duration::from_secs(100)) => {}
    }
    second.resign().await;
    assert_eq!(stored.lock().unwrap().as_ref().unwrap()["spec"]["holderIdentity"], "a");
    first.resign().await;
    timeout(INTERVAL, second.win()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_the_next_starts() {
    let stored = Stored::default();
    let ((mut first, cut_off), (mut second, _)) = (instance("a", &stored), instance("b", &stored));
    first.win().await;
    cut_off.store(true, Ordering::Relaxed);
    let start = Instant::now();
    let (stopped, started) =
        tokio::join!(async { (first.hold().await, start.elapsed().as_secs()).1 }, async {
            (second.win().await, start.elapsed().as_secs()).1
        },);
    assert_eq!((stopped, started), (10, 16));
}
