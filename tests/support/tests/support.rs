//! The fake API server as a real client sees it, and the wait helper.

#![cfg(test)]

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    DeleteParams, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams,
};
use kube::config::Kubeconfig;
use kube::{Api, ResourceExt};
use polydra_test_support::{ApiServer, Reply, Request, Wait};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

fn pod(namespace: &str, name: &str, labels: Value) -> Value {
    json!({
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {"nodeName": format!("node-{name}"), "containers": []},
    })
}

fn server() -> ApiServer {
    let server = ApiServer::new();
    server.insert("pods", pod("team", "a", json!({"x.io/tier": "web"})));
    server.insert("pods", pod("team", "b", json!({"x.io/tier": "db"})));
    server.insert("pods", pod("the-rest", "c", json!({})));
    server
}

fn team_pods(server: &ApiServer) -> Api<Pod> {
    Api::default_namespaced(server.client("team"))
}

async fn names(pods: &Api<Pod>, params: &ListParams) -> String {
    pods.list(params).await.unwrap().iter().map(Pod::name_any).collect()
}

fn code<T>(outcome: kube::Result<T>) -> u16 {
    match outcome {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test]
async fn lists_honour_namespaces_selectors_and_pages() {
    let server = server();
    let all = Api::<Pod>::all(server.client("team"));
    assert_eq!(names(&team_pods(&server), &ListParams::default()).await, "ab");
    for (labels, fields, expected) in [
        ("", "", "abc"),
        ("x.io/tier", "", "ab"),
        ("!x.io/tier", "", "c"),
        ("x.io/tier=db", "", "b"),
        ("x.io/tier!=db", "", "ac"),
        ("x.io/tier in (db,web),x.io/tier notin (web)", "", "b"),
        ("", "spec.nodeName=node-c", "c"),
        ("x.io/tier", "metadata.name!=a,status.phase!=Failed", "b"),
    ] {
        let params = ListParams::default().labels(labels).fields(fields);
        assert_eq!(names(&all, &params).await, expected, "{labels} {fields}");
    }

    server.set_page_size(2);
    assert_eq!(names(&all, &ListParams::default().limit(1)).await, "a");
    let token = all.list(&ListParams::default()).await.unwrap().metadata.continue_.unwrap();
    let last = all.list(&ListParams::default().continue_token(&token)).await.unwrap();
    assert_eq!((last.items.len(), last.metadata.continue_), (1, None));
}

#[tokio::test]
async fn writes_are_stored_unless_they_conflict_or_are_dry_runs() {
    let server = server();
    let (pods, post, params) = (team_pods(&server), PostParams::default(), PatchParams::default());
    let new: Pod = serde_json::from_value(pod("team", "new", json!({}))).unwrap();
    pods.create(&PostParams { dry_run: true, field_manager: None }, &new).await.unwrap();
    assert_eq!(code(pods.replace("new", &post, &new).await), 404);
    let created = pods.create(&post, &new).await.unwrap();
    assert_eq!(code(pods.create(&post, &new).await), 409);
    assert_eq!(pods.replace("new", &post, &created).await.unwrap(), created);

    let edit = json!({"metadata": {"labels": {"k": "v"}}, "status": {"phase": "Running"}});
    let patched = pods.patch_status("new", &params, &Patch::Merge(&edit)).await.unwrap();
    assert!(patched.labels().is_empty() && patched.status.is_some());
    assert_eq!(code(pods.replace("new", &post, &created).await), 409);
    pods.patch("new", &params, &Patch::Merge(&edit)).await.unwrap();
    assert_eq!(server.get("pods", "team/new").unwrap()["metadata"]["labels"]["k"], "v");

    for (phase, expected) in [("Running", 200), ("Failed", 422)] {
        let test = json!([{"op": "test", "path": "/status/phase", "value": phase}]);
        let patch = Patch::<()>::Json(serde_json::from_value(test).unwrap());
        assert_eq!(code(pods.patch("new", &params, &patch).await), expected);
    }

    pods.delete("new", &DeleteParams::default().dry_run()).await.unwrap();
    pods.delete("new", &DeleteParams::default()).await.unwrap();
    assert_eq!(code(pods.patch("new", &params, &Patch::Merge(&edit)).await), 404);
    pods.patch("new", &PatchParams::apply("test"), &Patch::Apply(&new)).await.unwrap();
    assert_eq!(server.list("pods").len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_from_a_list_and_follows_its_selector_until_it_is_ended() {
    let server = server();
    let pods = team_pods(&server);
    let listed = pods.list(&ListParams::default()).await.unwrap().metadata.resource_version;
    server.merge("pods", "team/a", &json!({"status": {"phase": "Running"}}));
    let params = WatchParams::default().labels("x.io/tier=web");
    let events = pods.watch(&params, &listed.unwrap()).await.unwrap();
    let mut events = events.boxed().map_ok(|event| match event {
        WatchEvent::Added(pod) => format!("added {}", pod.name_any()),
        WatchEvent::Modified(pod) => format!("modified {}", pod.name_any()),
        WatchEvent::Deleted(pod) => format!("deleted {}", pod.name_any()),
        other => panic!("{other:?}"),
    });
    assert_eq!(events.try_next().await.unwrap().unwrap(), "modified a");
    assert!(timeout(Duration::from_secs(60), events.next()).await.is_err());

    server.insert("nodes", pod("team", "not-a-pod", json!({"x.io/tier": "web"})));
    server.insert("pods", pod("team", "b", json!({"x.io/tier": "web"})));
    server.insert("pods", pod("team", "a", json!({})));
    server.remove("pods", "team/b");
    server.end_watches();
    let ended = Instant::now();
    let rest: Vec<_> = events.try_collect().await.unwrap();
    assert_eq!(rest, ["added b", "deleted a", "deleted b"]);
    assert_eq!(ended.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn hooks_fail_delay_and_hang_the_requests_of_one_server_and_all_are_logged() {
    let server = server();
    let pods = team_pods(&server);
    server.hook(|_| Some(Reply::Delay(Duration::from_secs(5))));
    let failure = server.fail(403, |request| request.name == "a");
    assert_eq!(code(pods.get("a").await), 403);
    assert_eq!(code(team_pods(&server.replica()).get("a").await), 200);
    server.remove_hook(failure);
    let started = Instant::now();
    assert_eq!((code(pods.get("a").await), started.elapsed().as_secs()), (200, 5));
    server.hook(|_| Some(Reply::Hang));
    assert!(timeout(Duration::from_secs(60), pods.list(&ListParams::default())).await.is_err());

    let requests = server.take_requests();
    assert_eq!(Vec::from_iter(requests.iter().map(Request::is_list)), [false, false, true]);
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_kubeconfig_leads_to_the_objects_and_to_discovery() {
    let server = server();
    server.set_git_version("v1.32.3-eks-1");
    server.set_dra_versions(&["v1beta1"]);
    let listener = server.listen("team");
    let kubeconfig = Kubeconfig::read_from(listener.kubeconfig()).unwrap();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    let mut config = config.unwrap();
    config.proxy_url = None;
    let client = kube::Client::try_from(config).unwrap();
    assert_eq!(client.apiserver_version().await.unwrap().minor, "32");
    assert_eq!(code(client.list_api_group_resources("resource.k8s.io/v1").await), 404);
    let served = client.list_api_group_resources("resource.k8s.io/v1beta1").await.unwrap();
    assert!(served.resources.iter().any(|resource| resource.name == "resourceslices"));

    let pods = Api::<Pod>::default_namespaced(client);
    assert_eq!(names(&pods, &ListParams::default()).await, "ab");
    server.set_served("pods", false);
    assert_eq!(code(pods.list(&ListParams::default()).await), 404);
}

#[test]
fn a_wait_returns_the_accepted_value_or_else_the_last() {
    let mut numbers = 1..;
    assert_eq!(Wait::DEFAULT.poll(|| numbers.next(), |number| *number == Some(3)), Ok(Some(3)));
    assert_eq!(Wait::up_to(Duration::ZERO).for_ok(|| Err::<(), _>(numbers.next())), Err(Some(4)));
}

#[test]
#[should_panic(expected = "timed out waiting for a seven; last saw 6")]
fn a_timeout_says_what_was_awaited_and_what_was_seen() {
    Wait::up_to(Duration::from_millis(30)).for_value("a seven", || 6, |number| *number == 7);
}

#[tokio::test(start_paused = true)]
async fn the_pause_grows_with_the_time_waited_up_to_its_limit() {
    let [second, two, minute] = [1, 2, 60].map(Duration::from_secs);
    let (started, mut times) = (Instant::now(), Vec::new());
    let wait = Wait::up_to(minute).every(second).slowing_to(two);
    wait.poll_async(async || times.push(started.elapsed()), |()| false).await.unwrap_err();
    let pauses = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
    assert_eq!((pauses[0], pauses.last()), (second, Some(&two)));
    assert!((minute..minute + two).contains(&started.elapsed()));
}
