//! Times the writes of ResourceSlices, as a layer around the Kubernetes client.

use http::{Method, Request};
use kube::Client;
use kube::client::Body;

use crate::state::operations::{FailureReason, Operation, Timer};

/// Returns a client that behaves like `client`, and records each write of a ResourceSlice.
pub fn timing_slice_writes(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = client.clone();
        let timer = is_slice_write(&request).then(|| Timer::start(Operation::WriteSlice));
        async move {
            let response = client.send(request).await;
            if let Some(timer) = timer {
                timer.stop(match response.as_ref().map(|response| response.status().as_u16()) {
                    Ok(..400) => None,
                    Ok(404 | 409) => Some(FailureReason::Conflict),
                    Ok(429 | 500..) | Err(_) => Some(FailureReason::Api),
                    Ok(_) => Some(FailureReason::Refused),
                });
            }
            response
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// A dry run only probes for a feature, so it is not a write.
fn is_slice_write<B>(request: &Request<B>) -> bool {
    request.method() != Method::GET
        && request.uri().path().split('/').nth(4) == Some("resourceslices")
        && !request.uri().query().is_some_and(|query| query.contains("dryRun"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_writes_of_slices_are_timed() {
        for (method, path, expected) in [
            ("POST", "resourceslices", true),
            ("DELETE", "resourceslices/a", true),
            ("GET", "resourceslices", false),
            ("POST", "resourceslices?dryRun=All", false),
            ("PUT", "namespaces/a/resourceclaims/b/status", false),
        ] {
            let uri = format!("/apis/resource.k8s.io/v1/{path}");
            let request = Request::builder().method(method).uri(uri).body(()).unwrap();
            assert_eq!(is_slice_write(&request), expected, "{method} {path}");
        }
    }
}
