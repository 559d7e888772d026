//! The list of every tenant's claims.

#![cfg(test)]

use http::{Request, Response};
use kube::client::Body;
use polydra_kubernetes::ResourceApi;
use serde_json::{Value, json};

#[tokio::test]
async fn parameters_of_any_depth_hide_no_claim() {
    let config = json!([{"opaque": {"driver": "other", "parameters": {"a": "DEEP"}}}]);
    let results = json!([{"driver": "other", "pool": "node", "device": "one", "request": "r"}]);
    let allocation = json!({"devices": {"config": config, "results": results}});
    let claims = json!({"metadata": {}, "items": [
        {"metadata": {"name": "waits"}, "spec": {"devices": {"config": config}}},
        {"metadata": {"name": "holds"}, "status": {"allocation": allocation, "reservedFor": [{}]}},
    ]});
    let claims = claims.to_string().replace("\"DEEP\"", &("[".repeat(4000) + &"]".repeat(4000)));
    assert!(serde_json::from_str::<Value>(&claims).is_err());
    let server = tower::service_fn(move |request: Request<Body>| {
        let body = match request.uri().path() {
            "/apis/resource.k8s.io/v1/resourceclaims" => claims.clone(),
            _ => {
                json!({"groupVersion": "v1", "resources": [{"name": "resourceslices"}]}).to_string()
            }
        };
        std::future::ready(Response::builder().body(Body::from(body.into_bytes())))
    });

    let api = ResourceApi::discover(kube::Client::new(server, "default")).await.unwrap();
    let all = api.all_claims(|_| true).await.unwrap();
    let seen =
        all.iter().map(|own| (own.name.as_str(), own.reserved, own.devices_in("node").next()));
    assert_eq!(
        Vec::from_iter(seen),
        [("waits", false, None), ("holds", true, Some(("other", "one")))]
    );
}

#[tokio::test]
async fn a_list_whose_next_page_has_expired_starts_again() {
    let page = |name, next| {
        (200, json!({"metadata": {"continue": next}, "items": [{"metadata": {"name": name}}]}))
    };
    let expired = json!({"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired"});
    let mut script = [
        (None, (200, json!({"groupVersion": "v1", "resources": [{"name": "resourceslices"}]}))),
        (None, page("deleted since", "old")),
        (Some("old"), (410, expired)),
        (None, page("first", "new")),
        (Some("new"), page("second", "")),
    ]
    .into_iter();
    let server = tower::service_fn(move |request: Request<Body>| {
        let (token, (status, body)) = script.next().unwrap();
        let mut query = request.uri().query().unwrap_or_default().split('&');
        assert_eq!(query.find_map(|pair| pair.strip_prefix("continue=")), token);
        let body = Body::from(body.to_string().into_bytes());
        std::future::ready(Response::builder().status(status).body(body))
    });

    let api = ResourceApi::discover(kube::Client::new(server, "default")).await.unwrap();
    let claims = api.all_claims(|_| true).await.unwrap();
    assert_eq!(Vec::from_iter(claims.iter().map(|claim| &*claim.name)), ["first", "second"]);
}
