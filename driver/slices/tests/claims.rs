//! The list of every tenant's claims.

#![cfg(test)]

use http::{Request, Response};
use kube::client::Body;
use polydra_slices::ResourceApi;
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
