//! A container with a share does not start without what holds it to that share.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use super::*;

fn limit(bundle: &Bundle, holder: &str) -> Value {
    let share = json!({"holder": holder, "request": "gpu", "device": "card-1", "bytes": 1024});
    json!({"sockets": bundle.path("volume"), "share": share})
}

#[track_caller]
fn assert_refused(output: &Output, cause: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains(cause), "{error}");
}

#[test]
fn the_first_call_asks_for_every_share_once_and_the_agents_refusal_stops_the_container() {
    let bundle = Bundle::new();
    let [first, second] = ["a", "b"].map(|holder| limit(&bundle, holder));
    let hook = |limit: &Value| json!({"args": ["hook", "limit-memory", limit.to_string(), "/"]});
    bundle.configure(json!({"hooks": {"createRuntime": ([&first, &second, &first].map(hook))}}));
    let listener = UnixListener::bind(bundle.path("volume/agent")).unwrap();
    let agent = std::thread::spawn(move || {
        let (mut hook, _) = listener.accept().unwrap();
        let request = BufReader::new(&hook).lines().next().unwrap().unwrap();
        writeln!(hook, r#"{{"refused": "it is in use"}}"#).unwrap();
        serde_json::from_str::<Value>(&request).unwrap()
    });
    printed(&bundle.call("", ("limit-memory", &second), ""));
    assert_refused(&bundle.call("", ("limit-memory", &first), ""), "it is in use");
    assert_eq!(agent.join().unwrap()["shares"], json!([first["share"], second["share"]]));
}

/// Each hook keeps trying for 15 seconds, so the two run at once.
#[test]
fn no_container_starts_while_the_agent_or_its_daemon_is_absent() {
    let (with_limit, with_daemon) = (Bundle::new(), Bundle::new());
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let output = with_limit.call("", ("limit-memory", &limit(&with_limit, "a")), "");
            assert_refused(&output, "no agent of Polydra answers");
        });
        let output = with_daemon.call("", ("check-service", &json!("card-1")), "");
        assert_refused(&output, "the daemon for card-1 is not running");
    });
}
