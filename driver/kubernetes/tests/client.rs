//! Discovery, lists and watches, against the fake API server.

#![cfg(test)]

use std::time::Duration;

use polydra_kubernetes::objects::Pod;
use polydra_kubernetes::watch::{self, Watched, cache_by_uid_with_outage};
use polydra_kubernetes::{PublishedDevices, ResourceApi};
use polydra_test_support::{ApiServer, Reply};
use serde_json::{Value, json};
use tokio::time::sleep;

async fn discover(server: &ApiServer) -> ResourceApi {
    ResourceApi::discover(server.client("default")).await.unwrap()
}

#[tokio::test]
async fn a_cluster_without_dra_is_told_what_to_turn_on() {
    let server = ApiServer::new();
    server.set_dra_versions(&["v1alpha3"]);
    let error = ResourceApi::discover(server.client("default")).await.err().unwrap();
    assert!(error.to_string().contains("DynamicResourceAllocation"), "{error}");
}

#[tokio::test]
async fn parameters_of_any_depth_hide_no_claim() {
    let config = json!([{"opaque": {"driver": "other", "parameters": {"a": "DEEP"}}}]);
    let results = json!([{"driver": "other", "pool": "node", "device": "one", "request": "r"}]);
    let allocation = json!({"devices": {"config": config, "results": results}});
    let page = json!({"metadata": {}, "items": [
        {"metadata": {"name": "waits"}, "spec": {"devices": {"config": config}}},
        {"metadata": {"name": "holds"}, "status": {"allocation": allocation, "reservedFor": [{}]}},
    ]});
    let page = page.to_string().replace("\"DEEP\"", &("[".repeat(4000) + &"]".repeat(4000)));
    assert!(serde_json::from_str::<Value>(&page).is_err());
    let server = ApiServer::new();
    server.hook(move |request| request.is_list().then(|| Reply::Bytes(200, page.clone().into())));

    let claims = discover(&server).await.list_claims(|_| true).await.unwrap();
    let [waits, holds] = &claims[..] else { panic!("{claims:?}") };
    assert_eq!((waits.metadata.name.as_str(), holds.metadata.name.as_str()), ("waits", "holds"));
    assert!(!waits.is_reserved() && waits.devices_in("node").next().is_none());
    let device = holds.devices_in("node").next().unwrap();
    assert!(holds.is_reserved() && device.driver == "other" && device.device == "one");
}

#[tokio::test]
async fn a_list_whose_next_page_has_expired_starts_again() {
    let page = |name, next| {
        Reply::ok(json!({"metadata": {"continue": next}, "items": [{"metadata": {"name": name}}]}))
    };
    let server = ApiServer::new();
    let api = discover(&server).await;
    let mut script = [
        (None, page("deleted since", "old")),
        (Some("old"), Reply::error(410)),
        (None, page("first", "new")),
        (Some("new"), page("second", "")),
    ]
    .into_iter();
    server.hook(move |request| {
        let (token, reply) = script.next().unwrap();
        assert_eq!(request.parameter("continue"), token);
        Some(reply)
    });
    let claims = api.list_claims(|_| true).await.unwrap();
    let names = claims.iter().map(|claim| &claim.metadata.name);
    assert_eq!(Vec::from_iter(names), ["first", "second"]);
}

#[tokio::test]
async fn a_list_that_always_expires_ends() {
    let server = ApiServer::new();
    let api = discover(&server).await;
    server.take_requests();
    server.fail(410, |_| true);
    assert_eq!(api.list_claims(|_| true).await.unwrap_err().code(), Some(410));
    assert_eq!(server.requests().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_watch_of_a_nodes_slices_follows_changes() {
    let server = ApiServer::new();
    let (cache, follow) = discover(&server).await.watch_node_slices("node");
    tokio::spawn(follow);
    let published = async || {
        sleep(Duration::from_secs(1)).await;
        Vec::from_iter(cache.borrow().clone().unwrap().into_values())
    };
    assert_eq!(published().await, []);
    let at = |address| json!({"dra.net/pciAddress": {"string": address}, "mtu": {"int": 9000}});
    let devices = json!([
        {"name": "a", "attributes": at("0000:01:00.0")},
        {"name": "b", "basic": {"attributes": at("0000:02:00.0")}},
    ]);
    for node in ["node", "elsewhere"] {
        let spec = json!({"driver": "d", "nodeName": node, "devices": devices});
        let slice = json!({"metadata": {"name": node, "uid": node}, "spec": spec});
        server.insert("resourceslices", slice);
    }
    let expected = PublishedDevices {
        driver: "d".into(),
        devices: vec!["a".into(), "b".into()],
        addresses: ["0000:01:00.0", "0000:02:00.0"].map(|text| text.parse().unwrap()).into(),
    };
    assert_eq!(published().await, [expected]);
    server.remove("resourceslices", "node");
    assert_eq!(published().await, []);
}

#[tokio::test(start_paused = true)]
async fn an_outage_lasts_from_a_failed_watch_until_a_list_even_if_nothing_has_changed() {
    let server = ApiServer::new();
    server.insert("pods", json!({"metadata": {"namespace": "team", "name": "pod", "uid": "uid"}}));
    let name = |pod: Watched<Pod>| Some(pod.into_inner().metadata.name);
    let (cache, outage, follow) =
        cache_by_uid_with_outage(watch::pods(server.client("default")), "", name);
    tokio::spawn(follow);
    let has_outage = async || {
        sleep(Duration::from_secs(120)).await;
        assert_eq!(cache.borrow().as_ref().unwrap()["uid"], "pod");
        outage.borrow().is_some()
    };
    assert!(!has_outage().await);
    let failure = server.fail(500, |_| true);
    server.end_watches();
    assert!(has_outage().await);
    server.remove_hook(failure);
    assert!(!has_outage().await);
}
